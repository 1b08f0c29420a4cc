"""A real Kubernetes API server on etcd, under the shipped RBAC. It has no node, so a thread plays
the kubelet: it runs each pod's command as a process, with the variables that the pod names."""

import base64
import json
import os
import ssl
import subprocess
import threading
import urllib.error
import urllib.request

from .certificates import self_signed
from .processes import FAIRQ, Deployment
from .programs import ROOT, program, require
from .waiting import free_port, listens, until

WORKERS = "/api/v1/namespaces/fairq-workers"


class Kubernetes(Deployment):
    def __init__(self, directory, plays_kubelet=True):
        super().__init__(directory)
        self._plays_kubelet = plays_kubelet

    def __enter__(self):
        require("kube-apiserver", "etcd", "kubectl")
        self._stopping, self.pods, self._kubelet = threading.Event(), {}, None
        try:
            self._start()
        except BaseException:
            super().__exit__()
            raise
        return self

    def _start(self):
        directory, port = self.directory, free_port()
        self.cert, key = self_signed(directory)
        self._trust = ssl.create_default_context(cafile=self.cert)
        self.url, etcd = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
        self.spawn(
            *(program("etcd"), f"--data-dir={directory}/etcd", "--unsafe-no-fsync"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        (tokens := directory / "tokens").write_text("root-token,root,1,system:masters\n")
        self.spawn(
            *(program("kube-apiserver"), f"--etcd-servers={etcd}", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *(f"--tls-cert-file={self.cert}", f"--tls-private-key-file={key}"),
            *(f"--token-auth-file={tokens}", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *(f"--service-account-issuer={self.url}", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount"),
        )
        until(lambda: listens(port) and self.call("GET", "/readyz", parse=bytes), 120)
        self.root_config = self._kubeconfig("root", "root-token")
        self.kubectl("apply", "-f", ROOT / "deploy/kubernetes/rbac.yaml")
        token = self.kubectl("create", "token", "-n", "fairq", "fairq-server")
        self.kubeconfig = self._kubeconfig("server", token.strip())
        self._kubelet = threading.Thread(target=self._play_kubelet)
        self._kubelet.start()

    def __exit__(self, *_):
        self._stopping.set()
        self._kubelet.join()
        super().__exit__()

    def _kubeconfig(self, name, token):
        cluster = {"server": self.url, "certificate-authority": str(self.cert)}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (file := self.directory / f"{name}.kubeconfig").write_text(json.dumps(config))
        return str(file)

    def kubectl(self, *arguments):
        command = [program("kubectl"), f"--kubeconfig={self.root_config}", *arguments]
        command.append(f"--cache-dir={self.directory}/cache")
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def call(self, method, path, body=None, parse=json.loads):
        """As the cluster's admin. None for any refusal."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer root-token", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with urllib.request.urlopen(request, context=self._trust) as response:
                return parse(response.read())
        except urllib.error.HTTPError:
            return None

    def items(self, kind):
        return {i["metadata"]["name"]: i for i in self.call("GET", f"{WORKERS}/{kind}")["items"]}

    def _play_kubelet(self):
        while self._plays_kubelet and not self._stopping.wait(0.2):
            pods = self.items("pods")
            for name in pods.keys() - self.pods.keys():
                self._run(name, pods[name]["spec"]["containers"][0])
            for name, process in list(self.pods.items()):
                if name not in pods:
                    process.kill()
                elif process.poll() is not None and pods[name]["status"]["phase"] == "Pending":
                    status = {"phase": "Failed" if process.returncode else "Succeeded"}
                    self.call("PATCH", f"{WORKERS}/pods/{name}/status", {"status": status})

    def _run(self, name, container):
        env = {"PATH": f"{os.path.dirname(FAIRQ)}:{os.defpath}", "HOME": str(self.directory)}
        for variable in container.get("env", ()):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                if not (secret := self.call("GET", f"{WORKERS}/secrets/{source['name']}")):
                    return
                variable["value"] = base64.b64decode(secret["data"][source["key"]]).decode()
            env[variable["name"]] = variable["value"]
        command = [word.replace("$$", "$") for word in container["command"]]
        self.pods[name] = self.spawn(*command, env=env)
