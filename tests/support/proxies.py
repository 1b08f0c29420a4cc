"""Real proxies: nginx in front of a server, and tinyproxy in front of its clients."""

from .programs import ROOT, program, require
from .waiting import listens, until


def start_nginx(deployment, port, edit=str):
    """With the shipped configuration, as `edit` leaves it."""
    require("nginx")
    directory = deployment.directory
    shipped = edit((ROOT / "deploy/nginx.conf").read_text()).replace(
        "/etc/fairq/tls", str(directory)
    )
    shipped = shipped.replace("7420", "SERVER").replace("listen 443", f"listen 127.0.0.1:{port}")
    paths = "".join(
        f"{kind}_temp_path {directory};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (file := directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/pid; events {{}}\n"
        f"http {{ access_log off; {paths}\n{shipped.replace('SERVER', str(deployment.port))} }}"
    )
    process = deployment.spawn(program("nginx"), "-e", "stderr", "-c", file)
    until(lambda: listens(port))
    return process


def without_tls(text):
    lines = (line for line in text.splitlines() if "ssl_" not in line and "-Proto" not in line)
    return "\n".join(lines).replace(" ssl;", ";")


def start_tinyproxy(deployment, port):
    """It asks for the password a:b."""
    require("tinyproxy")
    (file := deployment.directory / "tinyproxy.conf").write_text(f"Port {port}\nBasicAuth a b\n")
    process = deployment.spawn(program("tinyproxy"), "-d", "-c", file)
    until(lambda: listens(port))
    return process
