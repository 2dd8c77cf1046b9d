import pytest

from smallhours_runner.tools import net
from tests.watch.web import Site, Watch


@pytest.fixture
async def site():
    async with Site() as site:
        yield site


@pytest.fixture
async def watch(site):
    async with net.open_session(net.parse_allow("127.0.0.1")) as session:
        yield Watch(session, site)
