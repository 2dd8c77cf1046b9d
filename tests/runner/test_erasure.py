import asyncio

from smallhours.stack import postgres_programs
from smallhours_runner.credits import erase
from tests.harness import until
from tests.harness.model import COST, say, stall
from tests.runner.callers import fire, shared_channel, with_key
from tests.runner.receiver import Receiver

LEAVER, WORDS = "leaver-7", "marmalade"


async def dump(url):
    program = postgres_programs.find() / "pg_dump"
    process = await asyncio.create_subprocess_exec(program, url, stdout=asyncio.subprocess.PIPE)
    text, _ = await process.communicate()
    assert process.returncode == 0
    return text.decode()


def traces(text):
    """The lines that hold the user's id or words, as text or in a bytea."""
    marks = [form for mark in (LEAVER, WORDS) for form in (mark, mark.encode().hex())]
    return [line for line in text.splitlines() if any(mark in line for mark in marks)]


async def test_after_erasure_a_dump_holds_neither_the_users_id_nor_their_text(
    model, cluster, database_url, monkeypatch
):
    monkeypatch.setattr(erase, "_BATCH", 2)
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    leaver, stayer, admin = cluster.api(LEAVER), cluster.api(), cluster.api(None)
    model.respond = lambda request: say(f"About {WORDS}.")
    await with_key(cluster, "ROLE_USER", LEAVER, name=WORDS)
    await admin.PutAgent(agent={"id": "helper"})
    await leaver.AddCredit(
        pool="POOL_PURCHASED", amount_micros=10**6, reason=WORDS, request_id=WORDS
    )
    await shared_channel(leaver, LEAVER, "user-1")
    await stayer.PostMessage(channel_id="team", text="Stays")
    await stayer.PutFile(channel_id="team", path="stays.md")
    own, given = [(await leaver.CreateChannel(name=WORDS, request_id=r)).channel.id for r in "ab"]
    await admin.SetMembers(channel_id=given, user_ids=[LEAVER, "user-1"])
    async with Receiver() as receiver:
        for channel_id in ("", "team", own):
            await leaver.CreateWebhook(webhook={"url": receiver.url, "channel_id": channel_id})
            await leaver.PostMessage(channel_id=channel_id, text=WORDS, request_id=WORDS)
            await leaver.PutFile(channel_id=channel_id, path=WORDS, content=WORDS.encode())
            await fire(leaver, "helper", WORDS, channel_id=channel_id, labels={WORDS: WORDS})
        model.script(stall())
        await leaver.StartRun(agent_id="helper", prompt=WORDS)
        await until(lambda: len(model.requests) == 4)
        assert traces(await dump(database_url))

        async def erased():
            reply = await admin.EraseUser(user_id=LEAVER)
            return reply.done and reply.pseudonym

        pseudonym = await until(erased)
    assert not (await leaver.ListMessages()).messages
    assert traces(await dump(database_url)) == []

    [total] = (await cluster.api(pseudonym).SumLedger()).sums
    balance = await cluster.api(pseudonym).GetBalance()
    assert total.purchased_micros >= 3 * COST
    assert (balance.purchased_micros, balance.purchased_held_micros) == (
        10**6 - total.purchased_micros,
        0,
    )
    assert [m.text for m in (await stayer.ListMessages(channel_id="team")).messages] == ["Stays"]
    assert [f.path for f in (await stayer.ListFiles(channel_id="team")).files] == ["stays.md"]
    assert (await stayer.GetChannel(id=given)).channel.member_ids == ["user-1"]
    kinds = [entry.WhichOneof("kind") for entry in (await admin.ListFeed()).entries]
    assert kinds == ["message", *["charge"] * total.charges]
