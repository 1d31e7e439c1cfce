"""Authorities and certificates, made with the openssl program."""

import subprocess

import batchwire as bw


class Authority:
    def __init__(self, directory, name):
        self._directory = directory / name
        self._directory.mkdir()
        self.cert, self._key = self._make("authority", [])

    def _make(self, name, options):
        cert, key = self._directory / f"{name}.pem", self._directory / f"{name}.key"
        command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        files = ["-subj", f"/CN={name}", "-out", cert, "-keyout", key]
        subprocess.run([*command.split(), *files, *options], check=True, capture_output=True)
        return cert, key

    def issue(self, name, alternative=None):
        """Returns the paths of a certificate and its key."""
        names = f"subjectAltName={alternative or 'DNS:' + name}"
        extensions = ["-addext", names, "-addext", "basicConstraints=CA:FALSE"]
        return self._make(name, ["-CA", self.cert, "-CAkey", self._key, *extensions])

    def server_flags(self, host="127.0.0.1"):
        cert, key = self.issue("server", f"IP:{host}")
        return ["--tls-cert", cert, "--tls-key", key]

    def client(self, name, trusting=None):
        return bw.Tls((trusting or self).cert, *self.issue(name))
