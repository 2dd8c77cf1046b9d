import pytest

from smallhours.runner.v1.feed_pb2 import Webhook
from smallhours.stack import lifecycle, services
from smallhours.stack.environment import SECRET_HOLDERS, new_secrets
from smallhours.stack.home import SERVICES
from tests.harness.waiting import until
from tests.security.outside import Outside

KEYS = "SMALLHOURS_CONNECTOR_KEYS"


def kept(stack):
    return {name: stack.home.stored()[name] for name in SECRET_HOLDERS}


def in_use(stack):
    held = {service: services.find(stack.home, service).environ() for service in SERVICES}
    return {name: held[min(holders)][name] for name, holders in SECRET_HOLDERS.items()}


@pytest.fixture
def old(stack):
    """The secrets of a stack that has been up before."""
    stack.home.path.mkdir()
    stack.home.store(stack.addresses | new_secrets())
    return kept(stack)


async def test_a_finished_rotation_outlasts_a_plain_down_and_up(stack, old):
    new = new_secrets()
    stack.environ["SMALLHOURS_FETCH_ALLOW"] = "127.0.0.1"
    async with Outside() as outside:
        stack.run("up", **{name: f"{new[name]},{old[name]}" for name in new})
        with stack.client() as client:
            client.create_webhook(webhook=Webhook(url=f"{outside.url}hook/"))
        for settings in (new, {}):
            lifecycle.down(stack.home)
            stack.run("up", **settings)
            assert in_use(stack) == new
        with stack.client() as client:
            client.post_message(text="After the rotation")
        await until(lambda: outside.deliveries)
    assert stack.home.retired_file.stat().st_mode & 0o077 == 0
    assert f"{KEYS}={old[KEYS]}" in stack.home.retired_file.read_text().splitlines()


@pytest.mark.parametrize("value", ["", "short", "{new}", "{old}A", "{new},{old}A", "{old},short"])
def test_a_mistyped_or_foreign_key_starts_nothing_and_is_not_kept(stack, old, value):
    new = new_secrets()[KEYS]
    said = stack.run("up", fails=True, **{KEYS: value.format(old=old[KEYS], new=new)})
    assert KEYS in said
    assert old[KEYS] not in said
    assert new not in said
    assert kept(stack) == old
    assert not stack.home.postgres.exists()


def test_after_a_leak_secrets_are_replaced_on_request_but_only_by_starting_a_holder(stack, old):
    new = new_secrets()
    said = stack.run("up", "--replace-secrets", **new)
    assert kept(stack) == in_use(stack) == new
    assert old[KEYS] in stack.home.retired_file.read_text()
    assert not [value for value in (*old.values(), *new.values()) if value in said]

    assert "`down` first" in stack.run("up", "--replace-secrets", fails=True, **new_secrets())
    newer = {name: f"{value},{new[name]}" for name, value in new_secrets().items()}
    assert "already running" in stack.run("up", **newer)
    assert kept(stack) == new
    services.stop(stack.home, "grants")
    stack.run("up", **newer)
    of_grants = {name: newer[name] for name in newer if "grants" in SECRET_HOLDERS[name]}
    assert kept(stack) == new | of_grants


def test_a_failed_up_keeps_a_new_key_only_if_the_runner_was_given_it(stack, old):
    ring = {KEYS: f"{new_secrets()[KEYS]},{old[KEYS]}"}
    stack.run("up", fails=True, SMALLHOURS_DATABASE_URL="nonsense", **ring)
    assert kept(stack) == old
    stack.run("up", fails=True, SMALLHOURS_MIN_INTERVAL="soon", **ring)
    assert kept(stack) == old | ring


def test_a_first_up_keeps_the_secrets_that_it_is_given_even_at_the_second_try(stack):
    own = new_secrets()
    stack.up(fails=True, SMALLHOURS_DATABASE_URL="nonsense", **own)
    stack.up(**own)
    assert kept(stack) == own
