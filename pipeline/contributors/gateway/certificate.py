"""The certificate that a gateway makes for itself. Invitations pin it, so it names no host."""

import datetime
import os
import ssl
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.invitation import pin_of
from tracemill.tasks.errors import InputError

# The second date is RFC 5280's way to say that it never expires.
_VALID = datetime.datetime(2020, 1, 1), datetime.datetime(9999, 12, 31, 23, 59, 59)


def own_pin(settings: GatewaySettings | None, path: Path) -> str | None:
    """Returns the hash of the gateway's own certificate. None if it uses none."""
    return pin_at(path) if settings and settings.makes_certificate else None


def pin_at(path: Path) -> str:
    """Returns the hash of the certificate in this file, which is made if it is missing."""
    if not path.exists():
        _make(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, password="")
        return pin_of(x509.load_pem_x509_certificate(path.read_bytes()).public_bytes(Encoding.DER))
    except (OSError, ValueError):
        raise InputError(
            f"{path} is damaged or cannot be read. Restore it, or delete it and send new "
            "invitations."
        ) from None


def _make(path: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=tracemill gateway")
    draft = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *_VALID
    )
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file:  # which only its owner can read
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
        file.flush()
        os.fsync(file.fileno())
        with suppress(FileExistsError):  # the run and `--invite` may both be making one
            path.hardlink_to(file.name)
