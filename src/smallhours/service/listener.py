"""The sockets that a service listens on."""

import ipaddress

import grpc
from cryptography import x509
from prometheus_client import Gauge

from smallhours import settings, transport
from smallhours.settings import SettingError

_OPTIONS = (
    # Without this, a second process could silently share a taken port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", transport.MAX_MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.keepalive_time_ms", 60_000),
)
# gRPC callers look a name up again only when they reconnect, so this is how they find a new
# replica. Calls and streams that are under way stay on the old connection until they end.
_CONNECTION_AGE_MS = 60_000

EXPIRY = Gauge(
    "smallhours_certificate_expiry_timestamp_seconds", "When the certificate in use expires, or 0"
)


def grpc_server(address: str, env: settings.Env) -> grpc.aio.Server:
    tls = _tls(env)
    if not tls and not _is_loopback(address) and not settings.ALLOW_PLAINTEXT(env):
        raise SettingError(
            f"Listening on {address} would carry credentials in plaintext beyond loopback. Set"
            " SMALLHOURS_TLS_CERT and SMALLHOURS_TLS_KEY, or SMALLHOURS_ALLOW_PLAINTEXT=on."
        )
    server = grpc.aio.server(
        options=[*_OPTIONS, ("grpc.max_connection_age_ms", _CONNECTION_AGE_MS)]
    )
    try:
        if tls:
            server.add_secure_port(address, tls)
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        problem = "the port is taken or the address is not this machine's"
        problem += ", or the certificate and key do not match" if tls else ""
        raise SettingError(f"Cannot listen on {address}: {problem}.") from None
    if chain := settings.TLS_CERT(env):
        EXPIRY.set(x509.load_pem_x509_certificate(chain).not_valid_after_utc.timestamp())
    return server


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _tls(env: settings.Env) -> grpc.ServerCredentials | None:
    chain, key, authorities = settings.TLS_CERT(env), settings.TLS_KEY(env), settings.TLS_CA(env)
    mutual = settings.TLS_CLIENT_AUTH(env)
    if bool(chain) != bool(key):
        raise SettingError("SMALLHOURS_TLS_CERT and SMALLHOURS_TLS_KEY go together.")
    if mutual and not (chain and authorities):
        raise SettingError(
            "SMALLHOURS_TLS_CLIENT_AUTH needs SMALLHOURS_TLS_CERT and SMALLHOURS_TLS_CA."
        )
    if not (chain and key):
        return None
    return grpc.ssl_server_credentials([(key, chain)], authorities if mutual else None, mutual)


def _is_loopback(address: str) -> bool:
    host, _ = host_and_port(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
