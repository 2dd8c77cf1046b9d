import asyncio
import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from smallhours import errors
from smallhours.scheduler.v1 import schedule_pb2 as pb
from smallhours.scheduler.v1 import scheduler_pb2 as calls
from smallhours.service.ids import new_id
from tests.harness import until
from tests.scheduler.steps import book, fire, get, in_state, paid_agent, texts, update

ACTIVE, PAUSED = pb.SCHEDULE_STATE_ACTIVE, pb.SCHEDULE_STATE_PAUSED
REMINDER = {"agent_id": "reminder", "prompt": "Stand-up", "when": "daily"}


async def listed(api, **filters):
    return [schedule.id for schedule in (await api.ListSchedules(**filters)).schedules]


async def user_key(cluster):
    return cluster.api(token=(await cluster.api().CreateKey(key={"user_id": "user-1"})).secret)


async def test_preview_gives_every_case_its_times_or_a_refusal(api):
    cases = json.loads(Path(__file__).with_name("when.json").read_text())

    def preview(case, count):
        after = datetime.fromisoformat(case["after_time"])
        return api.PreviewSchedule(
            when=case["when"], time_zone=case["time_zone"], after_time=after, count=count
        )

    for case in cases["accepted"]:
        reply = await preview(case, max(len(case["times"]), 2))
        assert [time.ToJsonString() for time in reply.times] == case["times"]
        assert (case["time_zone"] or "UTC") in reply.description
    for case in cases["refused"]:
        with pytest.raises(errors.InvalidArgument):
            await preview(case, 1)
    far = {"when": "every:5000w", "time_zone": "Asia/Tokyo", "after_time": "8999-01-01T00:00Z"}
    assert (await preview(far, 100)).times


async def test_a_booking_says_which_defaults_it_got(model, api):
    agent = await paid_agent(api, credit=0)
    reply = await api.CreateSchedule(schedule=REMINDER | {"agent_id": agent})
    schedule = reply.schedule
    assert (schedule.name, schedule.time_zone, schedule.state) == ("Stand-up", "UTC", ACTIVE)
    assert schedule.approved_tools == ["write_file"]
    assert schedule.channel_id
    assert schedule.description.startswith("Every day at")
    assert any("no purchased credit" in warning for warning in reply.warnings)
    assert await get(api, schedule) == schedule


async def test_a_bad_booking_is_refused_with_its_cause_and_stores_nothing(api):
    tomorrow = datetime.now(UTC) + timedelta(hours=23)
    for fields, error, cause in [
        ({"prompt": " "}, errors.InvalidArgument, "prompt is required"),
        ({"prompt": "x" * 16_001}, errors.InvalidArgument, "limit is 16,000"),
        ({"name": "x" * 201}, errors.InvalidArgument, "limit is 200"),
        ({"when": ""}, errors.InvalidArgument, "missing"),
        ({"when": "45,55 8 * * *"}, errors.InvalidArgument, "15 minutes"),
        ({"when": "at:2099-01-01T09:00"}, errors.InvalidArgument, "no offset"),
        ({"when": "at:2020-01-01T09:00Z"}, errors.InvalidArgument, "current time"),
        ({"end_time": tomorrow}, errors.InvalidArgument, "after end_time"),
        ({"grace": {"seconds": 10**6}}, errors.InvalidArgument, "grace"),
        ({"max_runs": -1}, errors.InvalidArgument, "max_runs"),
        ({"budget": {"amount_micros": 5}}, errors.InvalidArgument, "budget.period"),
        ({"approved_tools": ["send_mail"]}, errors.InvalidArgument, "send_mail"),
        ({"agent_id": "nobody"}, errors.NotFound, "agent 'nobody'"),
        ({"channel_id": "elsewhere"}, errors.NotFound, "channel 'elsewhere'"),
    ]:
        with pytest.raises(error, match=cause):
            await api.CreateSchedule(schedule=REMINDER | fields)
    assert (await api.CreateSchedule(schedule=REMINDER, validate_only=True)).schedule.description
    assert await listed(api) == []


async def test_fifty_creates_over_two_replicas_leave_twenty_switched_on(cluster, api):
    second = await cluster.start("scheduler")
    replicas = [api, api.on("scheduler", second.channel)]
    answers = await asyncio.gather(
        *(book(replicas[n % 2]) for n in range(50)), return_exceptions=True
    )
    assert sum(isinstance(answer, errors.ResourceExhausted) for answer in answers) == 30
    first, *others = await listed(api, state=ACTIVE)
    assert len(others) == 19
    await api.PauseSchedule(id=first)
    await book(api)
    with pytest.raises(errors.ResourceExhausted, match="at most 20"):
        await api.ResumeSchedule(id=first)
    await book(cluster.api("user-2"))


async def test_two_replicas_cannot_both_give_out_the_last_slot(cluster, api):
    other = api.on("scheduler", (await cluster.start("scheduler")).channel)
    await asyncio.gather(*(book(api) for _ in range(19)))
    blocked = """SELECT count(*) = 2 FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event_type = 'Lock'
                   AND (query LIKE '%INTO scheduler.schedules%' OR wait_event = 'advisory')"""
    async with cluster.sql.acquire() as conn, conn.transaction():
        # Both can count, and neither can insert.
        await conn.execute("LOCK scheduler.schedules IN SHARE MODE")
        racing = asyncio.gather(book(api), book(other), return_exceptions=True)
        await until(lambda: cluster.sql.fetchval(blocked))
    assert sum(isinstance(answer, errors.ResourceExhausted) for answer in await racing) == 1


async def test_a_repeated_request_gets_the_first_answer(model, api):
    request = {"schedule": REMINDER | {"agent_id": await paid_agent(api)}, "request_id": "r-1"}
    first, *repeats = await asyncio.gather(*(api.CreateSchedule(**request) for _ in range(5)))
    await api.DeleteAgent(id="analyst")
    assert [*repeats, await api.CreateSchedule(**request)] == [first] * 5
    assert await listed(api) == [first.schedule.id]
    with pytest.raises(errors.AlreadyExists):
        await api.CreateSchedule(schedule=REMINDER, request_id="r-1")
    for _ in range(2):
        await api.DeleteSchedule(id=first.schedule.id, request_id="r-2")


async def test_an_update_changes_only_its_mask_and_refuses_a_stale_etag(api):
    schedule = await book(api, "every:90m", labels={"a": "b"})
    renamed = await update(api, schedule, "name", "labels", name="New", prompt="Ignored")
    assert (renamed.name, renamed.prompt, renamed.labels) == ("New", "Stand-up", {})
    assert renamed.next_run_time == schedule.next_run_time
    with pytest.raises(errors.Aborted):
        await update(api, schedule, name="Lost", etag=schedule.etag)
    with pytest.raises(errors.InvalidArgument, match="15 minutes"):
        await update(api, schedule, when="minutely")
    with pytest.raises(errors.InvalidArgument, match="update_mask"):
        await update(api, schedule, "colour")
    assert (await api.UpdateSchedule(schedule=renamed)).schedule == renamed
    moved = await update(api, schedule, when="0 9 * * *", time_zone="asia/tokyo")
    assert moved.description == "At 09:00, every day (Asia/Tokyo)"
    assert moved.next_run_time.seconds % 86400 == 0


async def test_an_end_time_finishes_a_schedule_and_lifting_it_revives_it(api):
    schedule = await book(api, "daily")
    ended = await update(api, schedule, end_time=datetime.now(UTC))
    assert (ended.state, ended.state_reason) == (pb.SCHEDULE_STATE_FINISHED, "END_TIME")
    with pytest.raises(errors.FailedPrecondition, match="end_time"):
        await api.ResumeSchedule(id=schedule.id)
    revived = await update(api, schedule, "end_time")
    assert (revived.state, revived.next_run_time) == (ACTIVE, schedule.next_run_time)


async def test_a_schedule_resumed_a_month_later_has_its_next_time_in_the_future(cluster, api):
    schedule = await book(api, "hourly")
    paused = (await api.PauseSchedule(id=schedule.id, note="On leave")).schedule
    assert (paused.state, paused.state_detail) == (PAUSED, "On leave")
    assert (await update(api, schedule, when="every:2h")).state == PAUSED
    await cluster.sql.execute(
        """UPDATE scheduler.schedules
           SET anchor_time = anchor_time - interval '30 days', failure_count = 7"""
    )
    resumed = (await api.ResumeSchedule(id=schedule.id)).schedule
    assert resumed.failure_count == 0
    assert time.time() < resumed.next_run_time.seconds <= time.time() + 7200
    assert not (await api.ListFirings(schedule_id=schedule.id)).firings
    log = await api.on("scheduler").ListAuditEntries(filter={"schedule_id": schedule.id})
    actions = [entry.action.removeprefix("schedule.") for entry in log.entries]
    assert actions == ["resume", "update", "pause", "create"]


async def test_only_a_new_prompt_is_approved_anew(model, api):
    schedule = await book(api, agent_id=await paid_agent(api, tools=[]))
    await paid_agent(api, tools=["write_file"])
    assert (await update(api, schedule, when="daily")).approved_tools == []
    assert (await update(api, schedule, prompt="Write it")).approved_tools == ["write_file"]
    cleared = await update(api, schedule, "approved_tools")
    assert (cleared.approved_tools, cleared.read_only) == ([], True)
    assert (await update(api, schedule, prompt="Read it")).approved_tools == []


async def test_a_user_key_books_only_agents_that_may_be_scheduled(model, cluster, api):
    agent, user = await paid_agent(api, tools=["write_file"]), await user_key(cluster)
    with pytest.raises(errors.PermissionDenied, match="create_schedule"):
        await book(user, agent_id=agent)
    with pytest.raises(errors.PermissionDenied):
        await update(user, await book(user), agent_id=agent)
    with pytest.raises(errors.PermissionDenied):
        await update(user, await book(api, agent_id=agent), prompt="Something else")


async def test_a_run_books_and_changes_only_within_its_agent_and_channel(model, cluster, api):
    agent, other = await paid_agent(api), await book(api)
    run = cluster.api(token=cluster.env["SMALLHOURS_RUNNER_SECRET"]).with_headers(
        x_smallhours_run=new_id(), x_smallhours_agent=agent, x_smallhours_channel=other.channel_id
    )
    wanted = {"prompt": "Report", "when": "daily"}
    preview = await run.CreateSchedule(schedule=wanted, validate_only=True)
    assert preview.schedule.approved_tools == ["write_file"]
    schedule = (await run.CreateSchedule(schedule=wanted)).schedule
    assert (schedule.agent_id, schedule.approved_tools) == (agent, [])
    assert await listed(run) == [schedule.id]
    with pytest.raises(errors.PermissionDenied):
        await book(run)
    with pytest.raises(errors.PermissionDenied):
        await update(run, schedule, agent_id="reminder")
    with pytest.raises(errors.NotFound):
        await run.DeleteSchedule(id=other.id)


async def test_a_grant_reads_and_stops_its_own_schedule_and_no_more(cluster, api):
    own, other = await book(api), await book(api)
    claims = {"user_id": "user-1", "schedule_id": own.id, "run_id": new_id()}
    minted = await cluster.api("", cluster.env["SMALLHOURS_MINT_SECRET"]).MintGrants(
        claims=[claims | {"expire_time": int(time.time()) + 600}]
    )
    grant = cluster.api("", minted.tokens[0])
    assert await get(grant, own) == own
    for call in (grant.GetSchedule, grant.PauseSchedule):
        with pytest.raises(errors.NotFound):
            await call(id=other.id)
    for name in ("Create", "Update", "Resume", "Trigger", "Delete"):
        with pytest.raises(errors.PermissionDenied):
            await getattr(grant, f"{name}Schedule")()
    for _ in range(2):
        await grant.PauseSchedule(id=own.id, note="The price has dropped")
    [text] = await texts(cluster, api)
    assert "stopped by its own run. The price has dropped." in text


async def test_an_admin_sees_everyone_and_others_see_only_their_own(cluster, api):
    admin, stranger = cluster.api(""), cluster.api("user-2")
    first = await book(api, labels={"team": "ops", "tier": "1"})
    second = await book(api, agent_id="competitor-watch")
    theirs = await book(stranger, labels={"team": "ops"})
    await admin.PauseSchedule(id=second.id)
    assert await listed(admin) == [theirs.id, second.id, first.id]
    assert await listed(admin, user_id="user-1") == [second.id, first.id]
    assert await listed(admin, labels={"team": "ops"}) == [theirs.id, first.id]
    assert await listed(admin, agent_id="competitor-watch") == [second.id]
    assert await listed(admin, state=PAUSED) == [second.id]
    page = await api.ListSchedules(page_size=1)
    assert await listed(api, page_token=page.next_page_token) == [first.id]
    assert await listed(stranger, user_id="user-1") == []
    for name in ("Get", "Pause", "Resume", "Trigger", "Delete"):
        with pytest.raises(errors.NotFound):
            await getattr(stranger, f"{name}Schedule")(id=first.id)
    await admin.DeleteSchedule(id=theirs.id)
    assert await listed(stranger) == []


async def test_the_admins_filters_follow_edits_and_deletions(cluster, api):
    admin = cluster.api("")
    first, second = [await book(api, labels={"team": "ops", "tier": "1"}) for _ in range(2)]
    page = await admin.ListSchedules(agent_id="reminder", labels={"tier": "1"}, page_size=1)
    rest = {"agent_id": "reminder", "labels": {"tier": "1"}, "page_token": page.next_page_token}
    assert (page.schedules[0].id, await listed(admin, **rest)) == (second.id, [first.id])
    await update(api, first, labels={"team": "sales", "tier": "1"}, agent_id="competitor-watch")
    assert await listed(admin, labels={"team": "ops"}) == [second.id]
    assert await listed(admin, labels={"team": "sales"}, agent_id="competitor-watch") == [first.id]
    assert await listed(admin, labels={"team": "sales"}, agent_id="reminder") == []
    for schedule in (first, second):
        await api.DeleteSchedule(id=schedule.id)
    assert await cluster.sql.fetchval("SELECT count(*) FROM scheduler.terms") == 0


def package(**whens):
    return [REMINDER | {"name": name, "when": when} for name, when in whens.items()]


async def apply(api, schedules, **options):
    reply = await api.ApplySchedules(set_name="package", schedules=schedules, **options)
    kinds = [calls.ChangeKind.Name(c.kind).removeprefix("CHANGE_KIND_") for c in reply.changes]
    return kinds, [change.schedule for change in reply.changes], reply


async def test_a_set_is_created_updated_and_pruned_and_a_dry_run_shows_the_difference(api):
    outsider = await book(api, name="a")
    kinds, (a, b, c), _ = await apply(api, package(a="every:90m", b="daily", c="in:1h"))
    assert kinds == ["CREATE"] * 3
    assert (await apply(api, package(a="every:90m", b="daily", c="in:1h")))[:2] == (
        ["UNCHANGED"] * 3,
        [a, b, c],
    )
    b = (await api.PauseSchedule(id=b.id)).schedule
    wanted = package(a="every:90m", b="weekly", d="hourly")
    wanted[0]["prompt"] = "Retro"
    kinds, _, reply = await apply(api, wanted, dry_run=True)
    assert kinds == ["UPDATE", "UPDATE", "CREATE", "DELETE"]
    assert [change.fields for change in reply.changes[:2]] == [["prompt"], ["when"]]
    assert [await get(api, schedule) for schedule in (a, b, c)] == [a, b, c]
    _, (new_a, new_b, d, _), _ = await apply(api, wanted)
    assert (new_a.next_run_time, new_b.state) == (a.next_run_time, PAUSED)
    assert await listed(api) == [d.id, b.id, a.id, outsider.id]


async def test_a_set_that_cannot_be_applied_changes_nothing(api):
    _, [kept], _ = await apply(api, package(a="daily"))
    with pytest.raises(errors.InvalidArgument, match=r"schedules\[1\] \('c'\).*15 minutes"):
        await apply(api, package(b="daily", c="minutely"))
    with pytest.raises(errors.InvalidArgument, match="used twice"):
        await apply(api, package(b="daily") * 2)
    with pytest.raises(errors.ResourceExhausted):
        await apply(api, package(**{f"n{n}": "daily" for n in range(21)}))
    assert await listed(api) == [kept.id]


async def test_concurrent_applies_of_one_set_create_it_once(api):
    await asyncio.gather(*(apply(api, package(a="daily", b="weekly")) for _ in range(5)))
    assert len(await listed(api)) == 2


async def test_a_new_zone_leaves_a_set_with_a_finished_one_shot_valid(api):
    schedules = package(welcome="in:1ms", report="every:90m")
    welcome, report = (await api.ApplySchedules(set_name="s", schedules=schedules)).changes
    await in_state(api, welcome.schedule, pb.SCHEDULE_STATE_FINISHED)
    moved = [schedule | {"time_zone": "Asia/Tokyo"} for schedule in schedules]
    after = (await api.ApplySchedules(set_name="s", schedules=moved)).changes
    assert [list(change.fields) for change in after] == [["time_zone"], ["time_zone"]]
    assert after[0].schedule.state == pb.SCHEDULE_STATE_FINISHED
    assert after[1].schedule.next_run_time == report.schedule.next_run_time


async def test_a_hold_or_release_that_misses_its_mark_warns(cluster, api):
    admin = cluster.api("")
    await book(api)
    assert not (await admin.HoldFiring(hold={"agent_id": "reminder"})).warnings
    [typo] = (await admin.HoldFiring(hold={"agent_id": "remnider"})).warnings
    assert "No schedule has the agent 'remnider'" in typo
    [left] = (await admin.ReleaseFiring(agent_id="remnider")).warnings
    assert "'reminder' on hold" in left
    assert not (await admin.ReleaseFiring(agent_id="reminder")).warnings


async def test_resuming_in_bulk_leaves_off_a_schedule_whose_agent_is_still_gone(cluster, api):
    agent_id = await paid_agent(api)
    schedule = await book(api, agent_id=agent_id)
    await api.DeleteAgent(id=agent_id)
    await fire(cluster, api, schedule)
    still_gone = await cluster.api("").ResumeSchedules(cause="CAUSE_OWNER")
    assert (still_gone.resumed, still_gone.left_off) == (0, 1)
    await paid_agent(api)
    assert (await cluster.api("").ResumeSchedules(cause="CAUSE_OWNER")).resumed == 1
