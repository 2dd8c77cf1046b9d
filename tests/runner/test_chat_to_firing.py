from tests.harness import until
from tests.harness.model import COST, call, say
from tests.runner.agent_setup import (
    BOOKING,
    CREDIT,
    FILES,
    approve,
    audited,
    chat,
    define,
    schedules,
    succeeded,
)


async def test_one_approval_in_chat_becomes_work_done_with_nobody_there(model, cluster):
    await cluster.spawn()
    api = cluster.api()
    await define(api, *BOOKING, *FILES)
    await api.AddCredit(pool="POOL_SUBSCRIPTION", amount_micros=CREDIT)
    model.script(call("create_schedule", prompt="Save a digest.", when="in:3s"))
    model.respond = lambda request: (
        say("Booked.")
        if "one firing" not in request.text
        else say("Saved the digest.")
        if request.results
        else call("write_file", path="digest.md", content="All quiet.")
    )
    asked = await chat(api, "In three seconds, save a digest.")
    assert asked.pending_calls[0].booking.approved_tools == ["write_file"]

    await cluster.stop("runner")
    await cluster.spawn("runner")
    assert succeeded(await approve(api, asked)).reply == "Booked."
    await api.MarkRead(sequence=2)

    [schedule] = await schedules(api)

    async def fired():
        return (await api.ListRuns(schedule_id=schedule.id)).runs

    run = succeeded(await cluster.ended((await until(fired))[0].id))
    assert (await api.GetFile(path="digest.md")).content == b"All quiet."
    [posted] = [m for m in (await api.ListMessages()).messages if m.run_id == run.id]
    assert (posted.text, posted.agent_id) == ("Saved the digest.", "helper")
    assert (await api.GetChannel()).channel.unread_count == 1
    balance = await api.GetBalance()
    assert balance.subscription_micros == CREDIT - 2 * COST
    assert balance.purchased_micros == CREDIT - run.cost_micros == CREDIT - 2 * COST
    assert [(e.target, e.unattended, e.schedule_id) for e in await audited(api, "tool.call")] == [
        ("create_schedule", False, ""),
        ("write_file", True, schedule.id),
    ]
