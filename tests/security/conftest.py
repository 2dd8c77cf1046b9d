import pytest

from tests.security.outside import Outside
from tests.security.rpcs import discover


@pytest.fixture
async def outside(cluster):
    cluster.env["SMALLHOURS_FETCH_ALLOW"] = "127.0.0.1"
    async with Outside() as outside:
        yield outside


@pytest.fixture
async def rpcs(cluster, model, outside):
    """Starts the services, and gives their RPCs."""
    cluster.env |= {"SMALLHOURS_MAX_ENABLED_PER_USER": "1000", "SMALLHOURS_USER_RATE": "10000"}
    await cluster.start()
    return await discover(cluster)
