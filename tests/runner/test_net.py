import asyncio
import gzip
import tracemalloc

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from smallhours_runner.tools import net

LOOPBACK = net.parse_allow("127.0.0.1")


@pytest.fixture
async def serve():
    """Start a server that answers with `handler`; `server.seen` lists its requests."""
    servers = []

    async def start(handler, host="127.0.0.1"):
        async def record(request):
            server.seen.append(request)
            return await handler(request)

        server = RawTestServer(record, host=host)
        server.seen = []
        await server.start_server()
        servers.append(server)
        server.url = str(server.make_url("/"))
        return server

    yield start
    for server in servers:
        await server.close()


@pytest.fixture
async def session():
    async with net.open_session(LOOPBACK) as session:
        yield session


def reply(**fields):
    async def handler(request):
        return web.Response(**fields)

    return handler


@pytest.mark.parametrize(
    "address",
    """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192
    168.63.129.16 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fc00::1 fec0::1
    ff0e::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::
    2001::1 2001:db8::1""".split(),  # noqa: SIM905
)
def test_an_address_that_is_not_public_is_refused(address):
    assert not net.may_connect(address)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_a_public_address_is_allowed(address):
    assert net.may_connect(address)


def test_the_allow_list_opens_only_what_it_names():
    allow = net.parse_allow(" 10.1.2.3/16, ::1 ,")
    assert all(net.may_connect(ip, allow) for ip in ("10.1.9.9", "::ffff:10.1.9.9", "::1"))
    assert not any(net.may_connect(ip, allow) for ip in ("10.2.0.1", "127.0.0.1"))


def test_a_bad_allow_list_names_the_setting_and_the_entry():
    with pytest.raises(ValueError, match=r"SMALLHOURS_FETCH_ALLOW.*intranet"):
        net.parse_allow("10.0.0.0/8,intranet")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_private_host_is_never_connected_to(serve, host):
    server = await serve(reply(text="secret"))
    async with net.open_session() as session:
        with pytest.raises(net.AddressRefused, match="SMALLHOURS_FETCH_ALLOW"):
            await net.fetch(session, f"http://{host}:{server.port}/")
    assert not server.seen


async def test_a_redirect_to_a_private_host_is_refused(serve, session):
    inner = await serve(reply(text="secret"), host="127.0.0.2")
    outer = await serve(reply(status=302, headers={"Location": inner.url}))
    with pytest.raises(net.AddressRefused):
        await net.fetch(session, outer.url)
    assert not inner.seen
    assert (await net.fetch(session, outer.url, follow_redirects=False)).status == 302


async def test_no_cookie_is_kept_and_no_proxy_is_used(serve, monkeypatch):
    proxy = await serve(reply(text="proxy"))
    server = await serve(reply(text="direct", headers={"Set-Cookie": "id=1"}))
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    async with net.open_session(LOOPBACK) as session:
        for _ in range(2):
            assert (await net.fetch(session, f"http://localhost:{server.port}")).text() == "direct"
    assert "Cookie" not in server.seen[1].headers


async def test_the_size_limit_counts_decompressed_bytes_and_bounds_memory(serve, session):
    bomb = gzip.compress(bytes(50_000_000))
    server = await serve(reply(body=bomb, headers={"Content-Encoding": "gzip"}))
    tracemalloc.start()
    with pytest.raises(net.FetchError, match="larger than 100,000 bytes"):
        await net.fetch(session, server.url, max_bytes=100_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


async def test_a_reply_that_never_ends_times_out(serve, session):
    async def stall(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"x")
        await asyncio.Event().wait()

    with pytest.raises(net.FetchError, match=r"within 0\.2 seconds"):
        await net.fetch(session, (await serve(stall)).url, timeout=0.2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"status": 302, "headers": {"Location": "/"}}, "still redirecting"),
        ({"status": 302, "headers": {"Location": "file:///x"}}, "not an http or https URL"),
        ({"body": b"junk", "headers": {"Content-Encoding": "gzip"}}, "decompressed"),
    ],
)
async def test_a_broken_reply_names_its_cause(serve, session, fields, cause):
    with pytest.raises(net.FetchError, match=cause):
        await net.fetch(session, (await serve(reply(**fields))).url)


async def test_a_server_that_is_down_is_named_without_the_query(serve, session):
    server = await serve(reply())
    await server.close()
    with pytest.raises(net.FetchError, match="connection refused") as caught:
        await net.fetch(session, server.url + "?token=hunter2")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("url", ["file:///x", "pricing", "http://", "http://[bad", ""])
def test_only_http_urls_are_accepted(url):
    with pytest.raises(net.FetchError, match="URL"):
        net.check_url(url)
