"""A certificate authority of the tests' own."""

import secrets
import ssl
import subprocess


def _openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


class Authority:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.files = self._make("authority", 30)
        self.path = self.files["certificate"]

    def _make(self, name, days, *more):
        stem = self.folder / f"{name}-{secrets.token_hex(4)}"
        files = {"certificate": f"{stem}.pem", "key": f"{stem}.key"}
        _openssl(
            *("req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-subj", f"/CN={name}", "-days", days, *more),
            *("-out", files["certificate"], "-keyout", files["key"]),
        )
        return files

    def issue(self, name="localhost", days=30):
        """A `tls` section, for `name` and, if that is localhost, for 127.0.0.1 too."""
        names = f"DNS:{name}" + (",IP:127.0.0.1" if name == "localhost" else "")
        return self._make(
            name,
            days,
            *("-CA", self.path, "-CAkey", self.files["key"]),
            *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"),
        )

    def context(self, identity=None):
        """For a client that trusts this authority, and shows `identity`."""
        context = ssl.create_default_context(cafile=self.path)
        if identity:
            context.load_cert_chain(identity["certificate"], identity["key"])
        return context
