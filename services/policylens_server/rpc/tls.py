"""A server's TLS. Its files are read again when they change, so a renewal needs no restart."""

import logging
import ssl
from pathlib import Path

import grpc

from policylens_server.errors import InvalidInputError
from policylens_server.settings import Settings

log = logging.getLogger(__name__)


def server_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    """None if TLS is off."""
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise InvalidInputError("TLS needs both of the settings tls_cert and tls_key")
    paths = {"tls_cert": cert, "tls_key": key, "tls_client_ca": client_ca}
    seen = _read(paths)

    def configuration() -> grpc.ServerCertificateConfiguration:
        _check(cert, key, client_ca)
        pair = seen["tls_key"], seen["tls_cert"]
        return grpc.ssl_server_certificate_configuration([pair], seen.get("tls_client_ca"))

    def renewed() -> grpc.ServerCertificateConfiguration | None:  # asked at each new connection
        nonlocal seen
        try:
            before, seen = seen, _read(paths)
            return configuration() if seen != before else None
        except InvalidInputError as error:  # perhaps halfway through a renewal
            log.warning("keeping the earlier certificate: %s", error)
            return None

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        renewed,  # type: ignore[arg-type]  # None keeps the certificate, as gRPC documents
        require_client_authentication=client_ca is not None,
    )


def _read(paths: dict[str, Path | None]) -> dict[str, bytes]:
    try:
        return {name: path.read_bytes() for name, path in paths.items() if path}
    except OSError as error:
        raise InvalidInputError(f"cannot read {error.filename}: {error.strerror}") from None


def _check(cert: Path, key: Path, client_ca: Path | None) -> None:
    """gRPC would only say that it cannot listen."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError:
        raise InvalidInputError(
            f"{cert} and {key} are not a PEM certificate and its unencrypted key"
        ) from None
    try:
        if client_ca:
            context.load_verify_locations(client_ca)
    except OSError:
        raise InvalidInputError(f"{client_ca} holds no PEM certificate") from None
