import pytest

from tests.integration.peer import PRICE, Peer
from tests.runner.agent_setup import BOOKING, FILES, define


@pytest.fixture
async def peer():
    async with Peer() as peer:
        yield peer


@pytest.fixture
async def remote(api, peer):
    """The scripted peer as the agent `helper`, with a price, and credit to run it."""
    await define(api, *BOOKING, *FILES, remote_url=peer.url, price_micros=PRICE)
    return peer
