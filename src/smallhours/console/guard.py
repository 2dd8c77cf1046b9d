"""What stands between other sites and this one: the Host and Origin checks, and the headers."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

from smallhours import settings
from smallhours.client import connection

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With `no-referrer`, browsers would send `Origin: null` on this site's own forms.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Server": "smallhours",
}


@dataclass(frozen=True)
class Place:
    """Where browsers find the page: on loopback, or at `origin` through a proxy."""

    origin: str = ""

    @property
    def secure(self) -> bool:
        return self.origin.startswith("https:")

    def cookie_name(self, request: web.Request) -> str:
        # Browsers keep cookies by host alone, and one machine may run several consoles.
        return "__Host-smallhours" if self.secure else f"smallhours-{request.url.port}"

    def knows_host(self, host: str) -> bool:
        """Any other name may be a stranger's, pointed at this machine by DNS rebinding."""
        try:
            given = urlsplit(f"//{host}")
            _ = given.port
        except ValueError:
            return False
        if given.netloc != host or "@" in host:
            return False
        if self.origin:
            return given.hostname == urlsplit(self.origin).hostname
        return _is_loopback(given.hostname or "")

    def is_own_form(self, request: web.Request) -> bool:
        """Another port of the same host is the same site to a cookie, but not the same origin."""
        own = self.origin or f"http://{request.host.lower()}"
        return (
            request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
            and request.headers.get("Origin", own) == own
        )


def place(host: str, url: str, env: settings.Env) -> Place:
    """Refuses a setup in which keys would cross a network in the clear."""
    if not url:
        if not _is_loopback(host):
            raise settings.SettingError(
                f"To listen on {host or 'every address'}, give --url: the https:// address at "
                "which your TLS proxy serves the page."
            )
        return Place()
    try:
        parts = urlsplit(url.strip().lower())
        port = parts.port
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isascii():
            raise ValueError
        if parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc:
            raise ValueError
    except ValueError:
        raise settings.SettingError(
            "--url must be a scheme and a host with no path, such as https://routines.example.com."
        ) from None
    if parts.scheme == "http" and not (
        _is_loopback(parts.hostname) or settings.ALLOW_PLAINTEXT(env)
    ):
        raise settings.SettingError(
            "--url must begin with https://, since people send their keys to it. "
            f"{settings.ALLOW_PLAINTEXT.name}=on allows http://."
        )
    usual = {"http": 80, "https": 443}[parts.scheme]
    netloc = parts.netloc.removesuffix(f":{usual}") if port == usual else parts.netloc
    return Place(f"{parts.scheme}://{netloc}")


def _is_loopback(host: str) -> bool:
    return connection.is_loopback(f"[{host}]:0")


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
