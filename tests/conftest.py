import os

# gRPC's fork handlers only get in the way of starting a subprocess.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import pytest
import structlog

from smallhours.stack import ports, postgres
from tests.harness import Cluster
from tests.harness.databases import migrate_all, scratch_database
from tests.harness.model import Model

# A port looks free until its server starts. Each worker draws from a share of its own, clear of
# the commands that tests run and of 10080, which browsers refuse.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
ports.CANDIDATES = range(10_100 + _worker, ports.CANDIDATES.start, _workers)

# As terse as in production, and to whatever pytest is capturing.
structlog.configure(
    [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()],
    wrapper_class=structlog.make_filtering_bound_logger("info"),
)


@pytest.fixture(scope="session")
def server_url(tmp_path_factory):
    """A PostgreSQL that the tests share. One that crashes it starts its own."""
    folder = tmp_path_factory.mktemp("postgres")
    yield postgres.start(folder, settings={"fsync": "off"})
    postgres.stop(folder, immediate=True)


@pytest.fixture(scope="session")
async def template_url(server_url):
    async with scratch_database(server_url) as url:
        await migrate_all(url)
        yield url


@pytest.fixture
async def database_url(server_url, template_url):
    async with scratch_database(server_url, template_url) as url:
        yield url


@pytest.fixture
async def cluster(database_url, tmp_path):
    """A migrated database and an admin key, with no service running yet."""
    async with Cluster(database_url, tmp_path) as cluster:
        yield cluster


@pytest.fixture
async def api(cluster):
    """All three services running, and the admin key acting for `user-1`."""
    await cluster.start()
    return cluster.api()


@pytest.fixture
async def model(cluster):
    """The scripted model, as the deployment's default."""
    assert not cluster.replicas, "name `model` before `api`, so that the runner gets its settings"
    async with Model() as model:
        cluster.env |= model.env
        yield model
