import asyncio

import pytest

from smallhours import errors
from smallhours.runner.v1.channels_pb2 import AUTHOR_AGENT, AUTHOR_PLATFORM, AUTHOR_USER
from smallhours.type.v1.access_pb2 import ROLE_GRANT, Principal
from smallhours_runner.channels import files, members, memory, messages
from smallhours_runner.channels.messages import NewMessage
from smallhours_runner.turn import MemoryChange
from tests.harness import until
from tests.runner.callers import all_pages, shared_channel


@pytest.fixture
async def db(cluster):
    return (await cluster.start("grants", "runner")).service.db


@pytest.fixture
def api(cluster, db):
    return cluster.api()


async def post(db, *new):
    async with db.transaction() as conn:
        return await messages.post(db, conn, new)


async def texts(api, **request):
    return [m.text for m in await all_pages(api.ListMessages, "messages", **request)]


async def test_a_private_channel_reads_as_empty_and_is_made_by_its_first_write(api, cluster):
    [channel] = (await api.ListChannels()).channels
    assert channel.private
    assert (await api.GetChannel()).channel.member_ids == ["user-1"]
    assert await texts(api) == []
    assert not await cluster.sql.fetchval("SELECT count(*) FROM runner.members")

    await asyncio.gather(*(api.PostMessage(text="Hi") for _ in range(5)))
    assert [(c.id, c.last_sequence) for c in (await api.ListChannels()).channels] == [
        (channel.id, 5)
    ]
    with pytest.raises(errors.NotFound):
        await cluster.api("user-2").ListMessages(channel_id=channel.id)
    with pytest.raises(errors.InvalidArgument, match="reserved"):
        await api.SetMembers(channel_id=channel.id, user_ids=["user-2"])


async def test_mirroring_can_be_repeated_and_starts_no_run(api, cluster):
    for _ in range(2):
        await shared_channel(api, "user-1", "user-2", "user-2")
        first = (await api.PostMessage(channel_id="team", text="Hi", request_id="m1")).message
    assert (first.sequence, first.author, first.user_id) == (1, AUTHOR_USER, "user-1")
    await cluster.api("user-2").PostMessage(channel_id="team", text="Mine", request_id="m1")
    assert await texts(api, channel_id="team") == ["Hi", "Mine"]
    assert not (await api.ListRuns()).runs
    audit = cluster.api(None).on("runner").ListAuditEntries
    joined = (await audit(filter={"action": "member.add"})).entries
    assert sorted(entry.user_id for entry in joined) == ["user-1", "user-2"]


async def test_channels_page_by_id_and_a_repeated_create_makes_one(api):
    made = {(await api.CreateChannel(name="Mine", request_id="r")).channel.id for _ in range(2)}
    for channel_id in ("Zulu", "zulu"):
        await shared_channel(api, "user-1", channel_id=channel_id)
    listed = await all_pages(api.ListChannels, "channels", page_size=1)
    assert [c.id for c in listed] == [*made, "Zulu", members.private_channel_id("user-1"), "zulu"]


async def test_concurrent_batches_number_each_channel_without_a_gap(api, db):
    for channel_id in "abc":
        await shared_channel(api, "user-1", channel_id=channel_id)
    orders = ["abcab", "cbacb", "bxcab"] * 5
    answers = await asyncio.gather(
        *(post(db, *(NewMessage(c, AUTHOR_AGENT, c) for c in order)) for order in orders)
    )
    given = [pair for o, a in zip(orders, answers, strict=True) for pair in zip(o, a, strict=True)]
    assert {number for channel_id, number in given if channel_id == "x"} == {None}
    for channel_id in "abc":
        numbers = sorted(number for c, number in given if c == channel_id)
        assert numbers == list(range(1, len(numbers) + 1))
        assert await texts(api, channel_id=channel_id) == [channel_id] * len(numbers)


async def test_a_repeated_key_posts_once_even_within_a_batch(api, db):
    await shared_channel(api, "user-1")
    notice = NewMessage("team", AUTHOR_PLATFORM, "Off\0", dedupe_key="k")
    assert await asyncio.gather(post(db, notice, notice), post(db, notice)) == [[1, 1], [1]]
    assert await texts(api, channel_id="team") == ["Off\ufffd"]


async def test_unread_counts_follow_the_read_mark(api, cluster, db):
    async def unread(who):
        return (await who.GetChannel(id="team")).channel.unread_count

    await shared_channel(api, "user-1")
    await api.PostMessage(channel_id="team", text="Before user-2 joined")
    await shared_channel(api, "user-1", "user-2")
    other = cluster.api("user-2")
    await api.PostMessage(channel_id="team", text="Hi")
    await post(db, *[NewMessage("team", AUTHOR_AGENT, "Report", "user-1")] * 2)
    assert (await unread(api), await unread(other)) == (2, 3)
    assert (await other.MarkRead(channel_id="team", sequence=3)).unread_count == 1
    assert (await other.MarkRead(channel_id="team", sequence=1)).unread_count == 1
    assert (await other.MarkRead(channel_id="team", sequence=999)).unread_count == 0
    await api.PostMessage(channel_id="team", text="Again")
    assert (await unread(api), await unread(other)) == (0, 1)


@pytest.mark.parametrize("newest_first", [False, True])
async def test_pages_of_large_messages_fit_a_reply_and_skip_none(api, db, newest_first):
    await shared_channel(api, "user-1")
    await post(db, *[NewMessage("team", AUTHOR_AGENT, "語" * 100_000)] * 20)
    request = {"channel_id": "team", "after_sequence": 2, "newest_first": newest_first}
    assert len((await api.ListMessages(**request)).messages) == 7
    listed = await all_pages(api.ListMessages, "messages", **request)
    assert [m.sequence for m in listed] == sorted(range(3, 21), reverse=newest_first)
    assert [m.sequence for m in await messages.tail(db.pool, "team", 2, 10)] == [8, 9]


async def test_a_watch_resumes_follows_another_replica_and_ends_with_the_membership(api, cluster):
    await shared_channel(api, "user-1", "user-2")
    for text in ("One", "Two"):
        await api.PostMessage(channel_id="team", text=text)
    watcher = cluster.api("user-2").on("runner", (await cluster.start("runner")).channel)
    stream = watcher.WatchMessages(channel_id="team", after_sequence=1)
    assert (await anext(stream)).message.text == "Two"
    await api.PostMessage(channel_id="team", text="Three")
    assert (await anext(stream)).message.text == "Three"
    await api.SetMembers(channel_id="team", user_ids=["user-1"])
    await api.PostMessage(channel_id="team", text="Not for user-2")
    with pytest.raises(errors.NotFound):
        await anext(stream)


async def test_a_grant_reaches_only_its_channel_and_only_while_its_user_does(api, db):
    await shared_channel(api, "user-1")
    await shared_channel(api, "user-1", channel_id="other")
    grant = Principal(role=ROLE_GRANT, user_id="user-1", channel_id="team")
    assert await members.require(db.pool, grant, "") == "team"
    await api.SetMembers(channel_id="team")
    for channel_id in ("other", members.private_channel_id("user-1"), "team", ""):
        with pytest.raises(errors.NotFound):
            await members.require(db.pool, grant, channel_id)


async def test_an_id_that_is_used_again_inherits_nothing_and_repeats_no_number(api, db):
    await shared_channel(api, "user-1")
    await post(db, *[NewMessage("team", AUTHOR_AGENT, "Old")] * 6000)
    await api.PutFile(channel_id="team", path="a.md", content=b"Old")
    await api.DeleteChannel(id="team")
    assert await post(db, NewMessage("team", AUTHOR_AGENT, "Late")) == [None]
    with pytest.raises(errors.NotFound):
        await api.DeleteChannel(id="team")
    assert not (await api.PutChannel(channel={"id": "team"})).channel.member_ids
    await api.SetMembers(channel_id="team", user_ids=["user-1"])
    assert (await api.PostMessage(channel_id="team", text="New")).message.sequence == 6001
    assert await texts(api, channel_id="team") == ["New"]
    assert not (await api.ListFiles(channel_id="team")).files


async def test_files_are_written_listed_and_deleted_under_one_spelling(api):
    for path in ("./notes/cafe\u0301.md", "notes/b_1.md", "notes/b%.md", "top.md"):
        await api.PutFile(path=path, content=b"\0first")
    assert (await api.PutFile(path="notes/café.md", content=b"2nd")).file.size == 3
    listed = await all_pages(api.ListFiles, "files", prefix="notes/", page_size=2)
    assert [f.path for f in listed] == ["notes/b%.md", "notes/b_1.md", "notes/café.md"]
    assert [f.path for f in (await api.ListFiles(prefix="notes/b%")).files] == ["notes/b%.md"]
    assert (await api.GetFile(path="top.md")).content == b"\0first"
    await api.DeleteFile(path="top.md")
    for call in (api.GetFile, api.DeleteFile):
        with pytest.raises(errors.NotFound, match=r"top\.md"):
            await call(path="top.md")


@pytest.mark.parametrize(
    "path", ["", "/a", "../a", "a/../b", "a//b", "a/", "a\\b", "a\n", "a" * 301]
)
def test_no_path_leaves_a_workspace(path):
    with pytest.raises(errors.InvalidArgument, match="path"):
        files.clean_path(path)


async def test_a_workspace_keeps_to_its_limits_under_concurrent_writes(api, db, monkeypatch):
    with pytest.raises(errors.InvalidArgument, match="3 MiB"):
        await api.PutFile(path="big", content=bytes(files.MAX_FILE_BYTES + 1))
    await shared_channel(api, "user-1")
    async with db.transaction() as conn:
        await files.write(conn, "team", {f"f{n}": b"" for n in range(files.MAX_FILES - 2)})
    writes = (api.PutFile(channel_id="team", path=f"new{n}") for n in range(6))
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert sum(isinstance(result, errors.ResourceExhausted) for result in results) == 4

    monkeypatch.setattr(files, "MAX_WORKSPACE_BYTES", 2**20)
    for _ in range(2):
        await api.PutFile(channel_id="team", path="f0", content=bytes(2**20))
    with pytest.raises(errors.ResourceExhausted, match="1 MiB"):
        await api.PutFile(channel_id="team", path="f1", content=b"1")


async def test_two_runs_cannot_both_save_from_the_same_memory(api, db):
    async def save(version, **values):
        async with db.transaction() as conn:
            await memory.save(conn, "team", "agent", MemoryChange(version, values))

    await shared_channel(api, "user-1")
    assert await memory.load(db.pool, "team", "agent") == (0, {})
    both = await asyncio.gather(*(save(0, a=b"1", b=b"2") for _ in "12"), return_exceptions=True)
    assert sum(isinstance(result, errors.Aborted) for result in both) == 1
    await save(1, a=None, b=b"3")
    assert await memory.load(db.pool, "team", "agent") == (2, {"b": b"3"})
    assert not (await api.ListFiles(channel_id="team")).files


async def test_old_messages_go_only_when_asked_and_a_last_result_never(api, cluster, db):
    for channel_id in ("a", "team"):
        await shared_channel(api, "user-1", channel_id=channel_id)
        replies = (
            NewMessage(channel_id, AUTHOR_AGENT, f"{n}", schedule_id="s") for n in range(600)
        )
        await post(db, *replies, NewMessage(channel_id, AUTHOR_USER, "Old"))
    await cluster.sql.execute("UPDATE runner.messages SET create_time = now() - interval '9 years'")
    await api.PostMessage(channel_id="team", text="New")
    await cluster.start("runner")
    assert len(await texts(api, channel_id="a", page_size=1000)) == 601

    await cluster.start("runner", SMALLHOURS_MESSAGE_RETENTION="30d")
    await until(lambda: cluster.sql.fetchval("SELECT count(*) <= 3 FROM runner.messages"))
    assert await texts(api, channel_id="team") == ["599", "New"]
