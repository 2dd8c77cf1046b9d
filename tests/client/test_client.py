import asyncio
import contextlib
import itertools
import re
from pathlib import Path

import pytest

from smallhours import Client, errors
from smallhours.client import connection
from smallhours.client.calls import Calls
from smallhours.runner.v1 import credits_pb2, runs_pb2
from smallhours.settings import SettingError
from smallhours.type.v1 import access_pb2
from tests.harness.api import METHODS
from tests.harness.model import say
from tests.service.test_tls import issue

call = asyncio.to_thread


@pytest.fixture
def client(cluster):
    with Client(cluster.admin_key, user="user-1", env=cluster.env) as client:
        yield client


class LossyLink:
    """A relay in front of a service. It can let a request through and then cut off the answer."""

    def __init__(self, target):
        self._target, self._marker, self.lost = target.split(":"), None, 0

    def lose_the_answer_with(self, marker):
        self._marker = marker

    async def _relay(self, near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection(*self._target)
        upward = asyncio.create_task(self._copy(near_reader, far_writer, answers=False))
        await self._copy(far_reader, near_writer, answers=True)
        await upward

    async def _copy(self, reader, writer, answers):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(65536):
                if answers and self._marker and self._marker in data:
                    self._marker, self.lost = None, self.lost + 1
                    return
                writer.write(data)


@pytest.fixture
async def lossy(cluster):
    link = LossyLink(cluster.address("runner"))
    async with await asyncio.start_server(link._relay, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with Client(cluster.admin_key, user="user-1", runner=address, env=cluster.env) as client:
            yield link, client


def test_every_public_rpc_is_a_method():
    people = {access_pb2.ROLE_ADMIN, access_pb2.ROLE_SERVICE, access_pb2.ROLE_USER}
    public = set()
    for method in (method for service in METHODS.values() for method in service.values()):
        access = method.GetOptions().Extensions[access_pb2.access]
        if access.credential_in_request or people & set(access.roles):
            public.add(f"/{method.containing_service.full_name}/{method.name}")
    assert {each.method.path for each in vars(Calls).values() if hasattr(each, "method")} == public


async def test_the_example_in_the_docs_books_a_schedule_and_follows_its_run(
    api, cluster, monkeypatch, capsys
):
    page = (Path(__file__).parents[2] / "docs/client.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    env = {"SMALLHOURS_API_KEY": cluster.admin_key, "SMALLHOURS_USER": "user-1"}
    for name, value in (cluster.env | env).items():
        monkeypatch.setenv(name, value)
    await call(exec, example, {})
    assert "Stand-up in five minutes\n" in capsys.readouterr().out
    assert len(example.splitlines()) <= 10


async def test_a_lost_answer_is_asked_for_again_and_credit_is_added_once(api, lossy):
    link, client = lossy
    link.lose_the_answer_with(b"top-up")
    pool = credits_pb2.POOL_PURCHASED
    await call(client.add_credit, pool=pool, amount_micros=7, reason="top-up")
    assert link.lost == 1
    assert (await api.GetBalance()).purchased_micros == 7


async def test_a_call_that_is_not_safe_to_repeat_is_sent_once(api, lossy):
    link, client = lossy
    await api.PutFile(path="a.md", content=b"A")
    link.lose_the_answer_with(b"grpc-status")
    # A second attempt would have been NOT_FOUND.
    with pytest.raises(errors.Unavailable):
        await call(client.delete_file, path="a.md")
    assert not (await api.ListFiles()).files


async def test_lists_go_through_every_page(api, client):
    texts = [f"note {number}" for number in range(7)]
    for text in texts:
        await api.PostMessage(text=text)
    pages = await call(client.list_messages, page_size=2)
    assert len(pages.first.messages) == 2
    for _ in range(2):
        assert [message.text for message in await call(list, pages)] == texts
    await call(list, itertools.islice(client.watch_feed(), 7))
    feed = await call(client.list_feed, page_size=3)
    assert [entry.message.text for entry in await call(list, feed)] == texts


async def test_streams_resume_across_a_restart_with_no_gap_or_repeat(api, cluster, client):
    messages, feed, seen = client.watch_messages(), client.watch_feed(), []
    for batch in range(3):
        for number in range(3):
            await api.PostMessage(text=f"{batch}.{number}")
        for _ in range(3):
            seen.append(((await call(next, messages)).text, (await call(next, feed)).message.text))
        await cluster.stop("runner")
        await cluster.start("runner")
    assert seen == [(f"{b}.{n}", f"{b}.{n}") for b in range(3) for n in range(3)]


async def test_a_runs_events_resume_after_a_cut(model, api, lossy):
    link, client = lossy
    await api.AddCredit(pool=credits_pb2.POOL_PURCHASED, amount_micros=10**6)
    await api.PutAgent(agent={"id": "talker"})
    go_on = asyncio.Event()
    model.script(say("Here it comes.", then=go_on))
    events = client.follow((await api.StartRun(agent_id="talker", prompt="Speak")).run)
    seen = [await call(next, events), await call(next, events)]
    link.lose_the_answer_with(b"Speak")
    go_on.set()
    seen += await call(list, events)
    assert link.lost == 1
    assert [event.sequence for event in seen] == list(range(1, len(seen) + 1))
    assert seen[-1].ended.state == runs_pb2.RUN_STATE_SUCCEEDED


async def test_refusals_arrive_as_the_error_family(api, client):
    schedule = await call(client.book, agent_id="reminder", prompt="Hi", when="daily")
    with pytest.raises(errors.NotFound) as refusal:
        await call(client.as_user("üser-2").get_schedule, id=schedule.id)
    assert refusal.value.reason == "SCHEDULE_NOT_FOUND"
    with pytest.raises(errors.Unauthenticated, match="SMALLHOURS_API_KEY"):
        await call(client.with_key("").get_balance)
    with pytest.raises(errors.DeadlineExceeded):
        await call(client.next_firing, schedule, timeout=0)
    await api.PauseSchedule(id=schedule.id)
    with pytest.raises(errors.FailedPrecondition, match="stopped before it fired"):
        await call(client.next_firing, schedule)


async def test_a_throttled_call_waits_its_turn_and_warnings_are_heard(cluster):
    await cluster.start(SMALLHOURS_SERVICE_RATE="4", SMALLHOURS_SWEEP="off")
    heard = []
    with Client(cluster.admin_key, user="u", env=cluster.env, on_warning=heard.append) as client:
        await call(lambda: [client.list_schedules() for _ in range(26)])
    assert len(heard) == 26 and "No sweeper" in heard[0]


async def test_an_absent_service_is_named_and_a_stream_gives_up(cluster):
    with Client("key", env=cluster.env, retry_for=0.1) as client:
        for attempt in (client.get_balance, lambda: next(client.watch_messages())):
            with pytest.raises(errors.Unavailable, match=f"runner .* {cluster.address('runner')}"):
                await call(attempt)


@pytest.mark.parametrize(
    ("address", "plaintext", "tls"),
    [
        ("localhost:1", "off", False),
        ("[::1]:1", "off", False),
        ("https://localhost:1", "on", True),
        ("runner.invalid:1", "off", True),
        ("runner.invalid:1", "on", False),
    ],
)
def test_a_key_leaves_the_machine_only_over_tls_unless_allowed(address, plaintext, tls):
    env = {"SMALLHOURS_RUNNER_ADDR": address, "SMALLHOURS_ALLOW_PLAINTEXT": plaintext}
    # A channel connects only on its first call.
    endpoint = connection.dial("runner", env, None)
    endpoint.channel.close()
    assert endpoint.tls == tls


def test_the_environments_user_goes_only_with_its_key():
    env = {"SMALLHOURS_API_KEY": "one", "SMALLHOURS_USER": "user-1"}
    with Client(env=env) as ambient, Client("other", env=env) as explicit:
        assert (ambient.user, explicit.user) == ("user-1", "")
    with pytest.raises(SettingError) as refusal:
        Client("secret\nvalue", env={})
    assert "secret" not in str(refusal.value)


async def test_mutual_tls_works_from_the_settings(cluster, tmp_path):
    ours, theirs = issue(tmp_path / "ours"), issue(tmp_path / "theirs")
    await cluster.start("grants", **ours, SMALLHOURS_TLS_CLIENT_AUTH="on")
    with Client(cluster.admin_key, env=cluster.env | ours) as client:
        assert (await call(client.get_principal)).principal.role == access_pb2.ROLE_ADMIN
    with (
        Client(cluster.admin_key, env=cluster.env | theirs, retry_for=0) as client,
        pytest.raises(errors.Unavailable, match="over TLS"),
    ):
        await call(client.get_principal)
