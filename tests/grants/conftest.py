import pytest


@pytest.fixture
async def admin(cluster):
    """Grants alone, and the admin key acting for nobody."""
    await cluster.start("grants")
    return cluster.api("").on("grants")


@pytest.fixture
def scheduler(cluster, admin):
    return cluster.api("", cluster.env["SMALLHOURS_MINT_SECRET"]).on("grants")


@pytest.fixture
def anyone(cluster, admin):
    return cluster.api(token="").on("grants")
