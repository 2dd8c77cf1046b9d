"""What both ends of a connection agree on: headers, sizes and TLS."""

import grpc

from smallhours import settings

MAX_MESSAGE_BYTES = 8 * 2**20
USER_HEADER = "x-smallhours-user"
# With the runner's secret: the attended run that a booking call comes from.
RUN_HEADER = "x-smallhours-run"
AGENT_HEADER = "x-smallhours-agent"
CHANNEL_HEADER = "x-smallhours-channel"

Headers = tuple[tuple[str, str | bytes], ...]

CHANNEL_OPTIONS = (
    # A proxy from the environment would see every credential.
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 8 * MAX_MESSAGE_BYTES),
    # gRPC's own backoff grows to two minutes, which a restarted service should not cost.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # A name with several addresses is several replicas.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.keepalive_time_ms", 10_000),
    # This, and not keepalive_timeout_ms, is how long a ping may go unanswered.
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)


def header(name: str, value: str) -> tuple[str, str | bytes]:
    """Metadata is printable ASCII, so any other text travels as UTF-8 under `NAME-bin`."""
    if value.isascii() and value.isprintable() and value == value.strip():
        return name, value
    return f"{name}-bin", value.encode()


def credentials(token: str, user_id: str = "") -> Headers:
    bearer = ("authorization", f"Bearer {token}")
    return (bearer, header(USER_HEADER, user_id)) if user_id else (bearer,)


def channel_credentials(env: settings.Env) -> grpc.ChannelCredentials | None:
    """TLS for outgoing calls, which is on once any TLS file is set."""
    authorities, chain, key = settings.TLS_CA(env), settings.TLS_CERT(env), settings.TLS_KEY(env)
    if bool(chain) != bool(key):
        raise settings.SettingError("SMALLHOURS_TLS_CERT and SMALLHOURS_TLS_KEY go together.")
    return grpc.ssl_channel_credentials(authorities, key, chain) if authorities or chain else None
