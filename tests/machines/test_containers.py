"""The Dockerfile, the Compose file, and pods under a real kubelet. The guest has no registry, so
images made of Debian's packages stand in for those of python, mariadb and Kubernetes' pause."""

import json

import pytest
import yaml

from ..support.kubernetes import Kubernetes
from ..support.processes import ADMIN_TOKEN, Deployment
from ..support.programs import ROOT, program
from ..support.waiting import until
from .guest import HOST, PATIENCE

pytestmark = [pytest.mark.machines, pytest.mark.timeout(3600)]

MARIADB = r"""FROM python:3.12-slim
RUN printf '#!/bin/sh\nmariadb-admin --protocol=tcp -u$MARIADB_USER -p$MARIADB_PASSWORD status\n' \
    > /bin/healthcheck.sh && chmod +x /bin/healthcheck.sh && install -d -o mysql /run/mysqld
CMD printf "%s;\n" "CREATE DATABASE IF NOT EXISTS $MARIADB_DATABASE" \
    "GRANT ALL ON $MARIADB_DATABASE.* TO $MARIADB_USER IDENTIFIED BY '$MARIADB_PASSWORD'" > /init \
    && exec mariadbd --user=mysql --bind-address=0.0.0.0 --init-file=/init
"""


@pytest.fixture(scope="module")
def docker(guest):
    guest.sh("""systemctl start docker
        docker import -c 'ENV PATH=/usr/sbin:/usr/bin' /base.tar python:3.12-slim
        cd /src; docker build -q -f deploy/Dockerfile -t fairq .""")
    return guest


def test_compose_runs_jobs_through_a_failover(docker):
    docker.sh("docker build -q -t mariadb:10.11 -", MARIADB)
    compose = "cd /src/deploy/compose; DOCKER_API_VERSION=1.41 docker-compose --progress=quiet"
    secrets = f"DATABASE_PASSWORD=p\nGRAFANA_PASSWORD=p\nFAIRQ_ADMIN_TOKEN={ADMIN_TOKEN}\n"
    docker.sh("cat > /src/deploy/compose/.env", secrets)
    docker.sh(f"""{compose} up --no-build --wait server-1 server-2
        fingerprint=$({compose} exec -T server-1 cat /var/lib/fairq/fingerprint)
        fairq login https://127.0.0.1:7420,https://127.0.0.1:7421 \\
            --token {ADMIN_TOKEN}.cert-$fingerprint
        echo "WORKER_TOKEN=$(fairq pool token default)" >> .env
        {compose} --profile workers up --no-build --detach worker""")
    assert docker.sh("fairq run --output n=batch:n 'id -u | tee n'") == "7420\n"
    for server in ("server-1", "server-2"):
        docker.sh(f"{compose} kill {server}")
        printed = docker.sh("fairq cp --batch 1 batch:n n >&2; fairq run echo on; cat n")
        assert printed == "on\n7420\n"
        docker.sh(f"{compose} up --no-build --wait {server}")
    assert "--security-opt" in docker.sh("docker run --rm fairq doctor")
    docker.sh(f"{compose} --profile workers kill")


CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:latest"
cni = {bin_dir = "/usr/lib/cni"}
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
"""
IPAM = {"type": "host-local", "subnet": "10.99.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
BRIDGE = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "isGateway": True,
    "ipMasq": True,
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


def start_node(guest, kubernetes):
    guest.sh("docker build -q -t pause -", 'FROM fairq\nENTRYPOINT ["sleep", "infinity"]\n')
    guest.sh("docker save pause fairq | ctr -n k8s.io images import -")
    guest.sh("cat > /etc/containerd/config.toml", CONTAINERD)
    guest.sh(
        "mkdir -p /etc/cni/net.d; cat > /etc/cni/net.d/pods.conf",
        json.dumps(BRIDGE | {"ipam": IPAM}),
    )
    guest.sh("cat > /kubelet.json", json.dumps(KUBELET))
    guest.sh("cat > /ca.pem", kubernetes.cert.read_text())
    with open(kubernetes.root_config) as file:
        guest.sh("cat > /kubeconfig", file.read().replace(str(kubernetes.cert), "/ca.pem"))
    guest.share(int(kubernetes.url.rpartition(":")[2]))
    guest.sh("""iptables -P FORWARD ACCEPT; systemctl restart containerd
        systemd-run -q --unit=kubelet kubelet --config=/kubelet.json --kubeconfig=/kubeconfig""")
    until(lambda: " Ready " in kubernetes.kubectl("get", "nodes", "--ignore-not-found"), PATIENCE)
    kubernetes.kubectl("taint", "node", "guest", "node.kubernetes.io/not-ready-")
    kubernetes.spawn(
        program("kube-scheduler"),
        f"--kubeconfig={kubernetes.root_config}",
        "--secure-port=0",
        "--leader-elect=false",
    )


def test_pods_under_a_real_kubelet(docker, tmp_path):
    with (
        Kubernetes(tmp_path / "kubernetes", plays_kubelet=False) as kubernetes,
        Deployment(tmp_path / "cluster") as cluster,
    ):
        start_node(docker, kubernetes)
        cluster.port = 7420
        admin = cluster.start_server(
            "--worker-url", f"http://{HOST}:7420", "--instance-timeout=20s"
        ).admin
        pool = yaml.safe_load((ROOT / "deploy/pools/kubernetes.yaml").read_text())
        provider = pool["provider"] | {"kubeconfig": kubernetes.kubeconfig}
        provider["template"]["spec"]["containers"] = [{"imagePullPolicy": "Never"}]
        for change, said in (
            ({"provider": provider, "instance": {"cpu": 64}}, "Unschedulable: 0/1 nodes"),
            (
                {
                    "provider": provider | {"image": "absent"},
                    "instance": {"cpu": 1, "memory": "1Gi"},
                },
                "ErrImageNeverPull",
            ),
        ):
            admin.call("PUT", "/pools/p", change | {"idle_timeout": 1, "max_instances": 1})
            batch = admin.submit(
                {"command": "head -c 100M /dev/zero > /dev/shm/f && id -u", "pool": "p"}
            )
            until(lambda: said in cluster.cli("why", batch).stdout, PATIENCE)  # noqa: B023
        admin.call("PUT", "/pools/p", {"provider": provider})
        assert (admin.wait(batch, PATIENCE)["state"], admin.log(batch)) == ("Success", b"7420\n")
        hog = ["python", "-c", "import time; kept = b'x' * 2**29; time.sleep(600)"]
        assert "out of memory" in admin.run(command=hog, memory="100Mi", pool="p")["error"]
        until(lambda: not kubernetes.items("pods") | kubernetes.items("secrets"), PATIENCE)
