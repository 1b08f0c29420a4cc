"""The certificates of a server that has been given none.

They follow from the secret key alone. So they are the same after a restart or a restore, and on all
the servers of a cluster. Tokens vouch for the authority, which signs one for each server's names.
"""

import hashlib
import ipaddress
import ssl
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from ..driver.keyring import Keyring
from ..model.tokens import AUTHORITY

# Any change to the authority's bytes would change its fingerprint, and so void every token.
_FROM, _UNTIL = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)


def _called(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _name_of(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.partition("%")[0]))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


class Authority:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._key = self._key_for("authority")
        self._name = _called(f"{AUTHORITY} {keyring.sign('certificate name')[:12]}")
        signs_only = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        certificate = self._sign(
            self._begin(self._name, self._key, serial=1)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_only, critical=True)
        )
        self.pem = certificate.public_bytes(Encoding.PEM)
        self.fingerprint = certificate.fingerprint(hashes.SHA256()).hex()

    def _key_for(self, use: str) -> ec.EllipticCurvePrivateKey:
        # With 248 bits, it is sure to be less than the curve's order.
        number = int(self._keyring.sign(f"certificate {use}")[:62], 16) + 1
        return ec.derive_private_key(number, ec.SECP256R1())

    def _begin(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, serial: int
    ) -> x509.CertificateBuilder:
        public = key.public_key()
        begun = x509.CertificateBuilder(self._name, name, public, serial, _FROM, _UNTIL)
        return begun.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)

    def _sign(self, builder: x509.CertificateBuilder) -> x509.Certificate:
        return builder.sign(self._key, hashes.SHA256(), ecdsa_deterministic=True)

    def serve(self, context: ssl.SSLContext, hosts: Iterable[str], directory: Path) -> None:
        """Give the context a certificate for these names and addresses."""
        names, key = sorted(set(hosts)), self._key_for("server")
        serial = int.from_bytes(hashlib.sha256(" ".join(names).encode()).digest()[:16])
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = self._sign(
            self._begin(_called("fairq"), key, serial)
            .add_extension(issuer, critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .add_extension(x509.SubjectAlternativeName(map(_name_of, names)), critical=False)
        )
        with tempfile.NamedTemporaryFile(dir=directory) as file:  # ssl reads only files.
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            file.write(certificate.public_bytes(Encoding.PEM))
            file.flush()
            context.load_cert_chain(file.name)
