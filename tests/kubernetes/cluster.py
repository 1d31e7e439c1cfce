"""A real etcd and kube-apiserver on loopback. There is no kubelet, so `Pod` stands in for it."""

import base64
import json
import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

from processes import PROGRAM, Server, wait_until

import batchwire as bw

DEPLOY = Path(__file__).parents[2] / "deploy"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_logged(command, log):
    with log.open("a") as output:
        return subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)


class Cluster:
    def __init__(self, directory):
        self.directory, self.port = directory, free_port()
        self.ca = directory / "certs/apiserver.crt"
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        token, key = secrets.token_hex(), directory / "accounts.key"
        (directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
        self._config = directory / "config"
        api = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.ca)}
        config = {
            "clusters": [{"name": "it", "cluster": api}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        self._config.write_text(json.dumps(config))
        self._etcd = start_logged(
            f"""etcd --data-dir {directory}/etcd --unsafe-no-fsync --listen-client-urls {store}
            --advertise-client-urls {store} --listen-peer-urls {peer}""".split(),
            directory / "etcd.log",
        )
        self._command = f"""kube-apiserver --etcd-servers {store} --cert-dir {directory}/certs
            --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {self.port}
            --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24
            --authorization-mode RBAC --token-auth-file {directory}/tokens
            --service-account-issuer https://127.0.0.1 --service-account-key-file {key}
            --service-account-signing-key-file {key}""".split()
        self.start_api()

    def start_api(self):
        self._api = start_logged(self._command, self.directory / "api.log")
        wait_until(lambda: self.run("kubectl", "get", "--raw=/readyz").returncode == 0, pause=0.5)

    def stop_api(self):
        self._api.kill()
        self._api.wait()

    def close(self):
        self.stop_api()
        self._etcd.kill()
        self._etcd.wait()

    def run(self, *command, text=None):
        env = os.environ | {"KUBECONFIG": str(self._config), "HOME": str(self.directory)}
        return subprocess.run(command, input=text, env=env, capture_output=True, text=True)


class Namespace:
    """One that enforces the restricted Pod Security level."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.run("kubectl", "create", "namespace", name)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        self.run("kubectl", "label", "namespace", name, *levels)

    def run(self, *command, text=None):
        result = self.cluster.run(command[0], "-n", self.name, *command[1:], text=text)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return result.stdout

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "-o", "json"))

    def helm(self, *verb, **values):
        text = json.dumps({"image": {"repository": "example.invalid/batchwire"}} | values)
        return self.run("helm", *verb, "batchwire", DEPLOY / "helm", "-f", "-", text=text)

    def validate(self, manifests):
        strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        return self.run("kubectl", "apply", *strictly, "-f", "-", text=manifests)

    def mount(self, secret):
        """Returns a directory with its files."""
        directory = self.cluster.directory / self.name / secret
        directory.mkdir(parents=True, exist_ok=True)
        for name, value in self.get("secret", secret)["data"].items():
            (directory / name).write_bytes(base64.b64decode(value))
        return directory

    def session_holders(self):
        leases = self.get("leases")["items"]
        return [
            each["spec"]["holderIdentity"]
            for each in leases
            if "-session-" in each["metadata"]["name"]
        ]


class Pod:
    """A server process with the installed StatefulSet's arguments, secret and service account. Only
    its addresses differ: they are on loopback."""

    def __init__(self, namespace):
        spec = namespace.get("statefulset", "batchwire")["spec"]["template"]["spec"]
        mounted = namespace.mount(spec["volumes"][0]["secret"]["secretName"])
        self.secrets = namespace.mount("batchwire-client")
        self.address = f"localhost:{free_port()}"
        account = mounted.with_name(self.address)
        account.mkdir()
        (account / "namespace").write_text(namespace.name)
        (account / "token").write_text(
            namespace.run("kubectl", "create", "token", spec["serviceAccountName"])
        )
        shutil.copy(namespace.cluster.ca, account / "ca.crt")
        (container,) = spec["containers"]
        self._flags = [
            *(
                flag.replace(container["volumeMounts"][0]["mountPath"], str(mounted))
                for flag in container["args"][1:]
            ),
            *(f"--{flag}={self.address}" for flag in ("listen", "advertise")),
            *(f"--{flag}=127.0.0.1:0" for flag in ("health", "metrics")),
            f"--service-account={account}",
        ]
        self._prefix = [
            "env",
            "KUBERNETES_SERVICE_HOST=127.0.0.1",
            f"KUBERNETES_SERVICE_PORT={namespace.cluster.port}",
        ]
        self.client = bw.Client(self.address, self.secrets / "token", self.secrets / "ca.crt")
        self.start()

    def start(self):
        self._process = Server(*self._flags, prefix=self._prefix)

    def kill(self):
        self._process.end()

    def sessions(self):
        """The names of those that it has itself."""
        flags = ["--token-file", self.secrets / "token", "--tls-ca", self.secrets / "ca.crt"]
        output = subprocess.check_output([PROGRAM, "sessions", self.address, "--json", *flags])
        return [each["id"]["name"] for each in json.loads(output)["sessions"]]
