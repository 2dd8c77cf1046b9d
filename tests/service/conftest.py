import contextlib

import pytest

from smallhours.service import lifecycle
from tests.service.probe import Probe


@pytest.fixture
async def start_probe(cluster, tmp_path):
    """Starts the probe at the runner's address. `extend` adds to what it builds."""
    async with contextlib.AsyncExitStack() as exits:

        async def start(extend=lambda service: None, **env):
            probe = Probe()

            async def build(service):
                probe.serve(service)
                extend(service)

            await exits.enter_async_context(probe.exits)
            await probe.exits.enter_async_context(
                lifecycle.running("probe", cluster.env | env, tmp_path / "no-migrations", build)
            )
            return probe

        yield start


@pytest.fixture
async def probe(cluster, start_probe):
    await cluster.start("grants")
    return await start_probe()
