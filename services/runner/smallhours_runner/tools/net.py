"""Outbound HTTP to addresses that users and models choose.

The address is judged as the socket is made, after name resolution and for every redirect, so
neither an IP literal nor a DNS answer that changes between two lookups gets round the rule.
"""

import asyncio
import errno
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

import aiohttp
from w3lib.encoding import html_to_unicode
from yarl import URL

Network = IPv4Network | IPv6Network

USER_AGENT = "Smallhours/0.1 (automated agent)"
TIMEOUT_SECONDS = 30.0
MAX_BYTES = 5_000_000
MAX_REDIRECTS = 10

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Ranges that some Python 3.11 releases call global, and Azure's host endpoint, which looks public.
_NOT_PUBLIC = tuple(
    ip_network(text)
    for text in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16", "3fff::/20")
)


class FetchError(Exception):
    """No usable reply arrived. The text names the cause, and never holds the URL's secrets."""


class AddressRefused(FetchError):
    """The host is private and not allowed, so trying again will not help."""


@dataclass(frozen=True)
class Response:
    """A whole reply of any status. `url` is where the redirects ended."""

    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def text(self) -> str:
        """The body, in the charset that its byte-order mark, header or markup names."""
        return html_to_unicode(self.headers.get("Content-Type"), self.body)[1]


def parse_allow(text: str) -> tuple[Network, ...]:
    """Read SMALLHOURS_FETCH_ALLOW: addresses or networks, parted by commas or spaces."""
    try:
        return tuple(ip_network(part, strict=False) for part in text.replace(",", " ").split())
    except ValueError as error:
        raise ValueError(
            f"SMALLHOURS_FETCH_ALLOW takes addresses or networks, such as 10.0.0.0/8: {error}"
        ) from None


def may_connect(address: str, allow: Sequence[Network] = ()) -> bool:
    """Whether an IP address is public or allowed. IPv4 inside IPv6 is judged as that IPv4."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address) and ip.ipv4_mapped:
        ip = ip.ipv4_mapped
    if any(ip in network for network in allow):
        return True
    if ip in _NAT64:
        ip = IPv4Address(ip.packed[-4:])
    if isinstance(ip, IPv6Address) and ip not in _GLOBAL_UNICAST:
        return False
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _NOT_PUBLIC)


def open_session(allow: Sequence[Network] = ()) -> aiohttp.ClientSession:
    """A guarded client that all users can share: it keeps no cookies and uses no proxy."""

    def guarded_socket(info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, address = info
        if not may_connect(address[0], allow):
            raise OSError(errno.EACCES, "private address")
        return socket.socket(family, kind, protocol)

    return aiohttp.ClientSession(
        # Callers bound their own concurrency; a pool limit would let slow hosts stall the rest.
        connector=aiohttp.TCPConnector(socket_factory=guarded_socket, limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,
        headers={"User-Agent": USER_AGENT},
        timeout=aiohttp.ClientTimeout(),
        # Real sites send Content-Security-Policy headers well over the default of 8 KB.
        max_field_size=65_536,
    )


def check_url(text: str) -> URL:
    """Parse an absolute http or https URL, or raise FetchError."""
    try:
        url = URL(text)
    except ValueError:
        raise FetchError("the URL is malformed") from None
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise FetchError("the URL must begin with http:// or https:// and name a host")
    return url


async def fetch(
    session: aiohttp.ClientSession,
    url: str,
    *,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    timeout: float = TIMEOUT_SECONDS,
    max_bytes: int = MAX_BYTES,
    follow_redirects: bool = True,
) -> Response:
    """Make one request. `timeout` covers all of it, and `max_bytes` is the decompressed size."""
    target = check_url(url)
    try:
        async with (
            asyncio.timeout(timeout),
            session.request(
                method,
                target,
                headers=headers,
                data=body,
                allow_redirects=follow_redirects,
                max_redirects=MAX_REDIRECTS,
            ) as reply,
        ):
            content = bytearray()
            async for chunk in reply.content.iter_any():
                content += chunk
                if len(content) > max_bytes:
                    raise FetchError(f"the reply is larger than {max_bytes:,} bytes")
            return Response(str(reply.url), reply.status, reply.headers, bytes(content))
    except TimeoutError:
        raise FetchError(f"no complete reply within {timeout:g} seconds") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise _explain(error) from None


def _explain(error: Exception) -> FetchError:
    match error:
        case aiohttp.ClientConnectorDNSError():
            return FetchError(f"the name {error.host} was not found")
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "not valid")
            return FetchError(f"the TLS certificate of {error.host} was rejected: {reason}")
        case aiohttp.ClientSSLError():
            return FetchError(f"the TLS handshake with {error.host} failed")
        case aiohttp.ClientConnectorError(errno=errno.EACCES):
            return AddressRefused(
                f"{error.host} is a private address that SMALLHOURS_FETCH_ALLOW does not list"
            )
        case aiohttp.ClientConnectorError():
            reason = os.strerror(error.errno).lower() if error.errno else "no address answered"
            return FetchError(f"could not connect to {error.host}:{error.port}: {reason}")
        case aiohttp.TooManyRedirects():
            return FetchError(f"still redirecting after {MAX_REDIRECTS} requests")
        case aiohttp.RedirectClientError():
            return FetchError("it redirects to something that is not an http or https URL")
        case aiohttp.ClientPayloadError():
            return FetchError("the reply was cut short or could not be decompressed")
        case aiohttp.ClientResponseError():
            return FetchError("the reply is not valid HTTP")
        case ValueError():
            return FetchError("the URL or a header is malformed")
        case _:
            return FetchError("the server closed the connection without a reply")
