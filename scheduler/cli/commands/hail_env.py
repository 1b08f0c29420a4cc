"""`fairq hail-env`."""

import shlex
from urllib.parse import urlsplit

import msgspec
import typer

from ...client.login import current_login
from ...model import FairqError
from ...runtime.directories import config_directory
from ...runtime.files import write_secret
from ..arguments import ProjectName
from ..output import AsJson, print_result
from ..patience import default_project

commands = typer.Typer()


@commands.command()
def hail_env(project: ProjectName = None, as_json: AsJson = False) -> None:
    """Print the variables that point Hail's client at this server, as you.

    For example: eval "$(fairq hail-env)"
    """
    login, own = current_login(), config_directory().resolve()
    url = urlsplit(login.url.split(",")[0])
    if url.path:
        raise FairqError(f"Hail's client needs the server at the root of its host, not {url.path}")
    # A config directory without a cloud identity, in which fairq still finds its own.
    write_secret(tokens := own / "hail/tokens.json", msgspec.json.encode({"default": login.token}))
    if not (link := own / "hail/fairq").is_symlink():
        link.symlink_to("..")
    variables = {
        "HAIL_TERRA": "1",
        "HAIL_LOCATION": "gce" if url.scheme == "http" else "external",
        "HAIL_DOMAIN": url.netloc,
        "HAIL_DEFAULT_NAMESPACE": "default",
        "HAIL_BASE_PATH": "",
        "HAIL_TOKENS_FILE": str(tokens),
        "XDG_CONFIG_HOME": str(tokens.parent),
        "HAIL_BATCH_BILLING_PROJECT": project or default_project(),
        "HAIL_BATCH_REMOTE_TMPDIR": "gs://",
    }
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    print_result(variables, as_json, f"{exports}unset HAIL_IDENTITY_PROVIDER_JSON")
