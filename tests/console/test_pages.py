"""What each page shows and does, for an owner, a stranger and an administrator."""

from smallhours import sample
from smallhours.console import routines, runs
from smallhours.scheduler.v1 import schedule_pb2 as pb
from tests.console.visitors import gone, user_key
from tests.harness import until
from tests.harness.model import Reply, call, refuse, say
from tests.scheduler import steps


async def fire(api, schedule, number=1):
    await api.TriggerSchedule(id=schedule.id)
    return (await steps.settled(api, schedule, number))[-1]


async def test_a_row_shows_outcomes_and_spend_against_the_budget(model, api, visitor):
    budget = {"amount_micros": 1_000_000, "period": "BUDGET_PERIOD_MONTH"}
    agent = await steps.paid_agent(api)
    schedule = await steps.book(api, agent_id=agent, budget=budget, time_zone="Asia/Tokyo")
    other = await steps.book(api, agent_id=agent)
    model.script(say("One."), say("Two.", usage=(1000, 750)), refuse(400, "No such model."))
    for each, number in ((other, 1), (schedule, 1), (schedule, 2)):
        await fire(api, each, number)

    seen = await visitor.sign_in((await user_key(api)).secret)
    row = f"#routine-{schedule.id}"
    assert [i.attributes["class"] for i in seen.html.css(f"{row} i[class]")] == ["good", "bad"]
    [text] = seen.texts(row)
    for part in (schedule.description, "09:00 JST", "$0.0025 of $1.00", "No such model."):
        assert part in text


async def test_another_users_routine_run_and_files_are_not_found(cluster, api, visitor):
    schedule = await steps.book(api)
    firing = await fire(api, schedule)
    await api.PutFile(path="a.md", content=b"private")
    await api.PutAgent(agent={"id": "analyst"})
    seen = await visitor.sign_in((await user_key(api, "user-2")).secret)
    routine, run, form = f"/routines/{schedule.id}", f"/runs/{firing.id}", seen.fields(".who")

    assert "Stand-up" not in (await visitor.get("/everyone")).text
    assert "Stand-up" not in (await visitor.get("/?user=user-1")).text
    for path in (routine, f"{routine}/delete", run, f"{run}/file?path=a.md"):
        assert (await visitor.get(path)).status == 404
    for action in ("pause", "resume", "run", "delete"):
        assert (await visitor.post(f"{routine}/{action}", form)).status == 404
    assert (await visitor.post("/agents/analyst", [*form, ("tool", "fetch_url")])).status == 403


async def test_an_administrator_pages_through_everyone_and_acts_for_an_owner(cluster, api, visitor):
    booked = [await steps.book(cluster.api(f"user-{n}"), name=f"n{n}") for n in range(25)]
    first = await visitor.sign_in(cluster.admin_key)
    second = await visitor.get(first.href("[rel=next]"))
    assert first.texts("h2 a") + second.texts("h2 a") == [s.name for s in reversed(booked)]
    assert not second.html.css("[rel=next]")

    seen = await visitor.get("/everyone?user=user-7")
    await visitor.post(f"/routines/{booked[7].id}/pause", seen.fields(".actions"))
    assert (await visitor.get("/everyone?state=paused")).texts("h2 a") == ["n7"]
    after = await visitor.post(f"/routines/{booked[7].id}/resume", seen.fields(".actions"))
    assert (after.texts("h2"), after.texts(".toast")) == (["n7"], ["Resumed “n7”."])


async def test_a_form_sent_twice_runs_once_and_a_refusal_is_shown(api, visitor, monkeypatch):
    schedule = await steps.book(api)
    form = (await visitor.sign_in((await user_key(api)).secret)).fields(".actions")
    for _ in range(2):
        await visitor.post(f"/routines/{schedule.id}/run", form)
    assert len(await steps.settled(api, schedule)) == 1

    await fire(api, schedule, 2)
    monkeypatch.setattr(routines, "FIRINGS_A_PAGE", 1)
    newest = await visitor.get(f"/routines/{schedule.id}")
    older = await visitor.get(newest.href("[rel=next]"))
    assert [older.href(".firings a"), newest.href(".firings a")] == [
        f"/runs/{firing.id}" for firing in await steps.firings(api, schedule)
    ]

    await api.PauseSchedule(id=schedule.id)
    refused = await visitor.post(f"/routines/{schedule.id}/run", newest.fields(".actions"))
    assert refused.texts("[role=alert] strong") == ["That was not done"]


async def test_only_the_routine_that_was_shown_is_deleted(api, visitor):
    schedule = await steps.book(api)
    run = f"/runs/{(await fire(api, schedule)).id}"
    path = (await visitor.sign_in((await user_key(api)).secret)).href("[title=Delete]")
    stale = (await visitor.get(path)).fields(".dialog")
    await steps.update(api, schedule, "prompt", prompt="Something else")
    assert "That was not done" in (await visitor.post(path, stale)).text

    done = await visitor.post(path, (await visitor.get(path)).fields(".dialog"))
    assert (done.path, done.texts("h2")) == ("/", ["No routines yet"])
    assert (await visitor.get(run)).texts(".prose") == ["Stand-up"]


async def test_a_watch_shows_its_reports_and_a_failed_delivery(cluster, visitor):
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    api = cluster.api()
    with sample.serve() as site:
        async with gone() as url:
            await api.CreateWebhook(webhook={"url": url})
            await api.PutFile(path="watchlist.csv", content=site.watchlist)
            schedule = await steps.book(api, agent_id="competitor-watch")
            baseline = await fire(api, schedule)
            planted = site.advance()
            await fire(api, schedule, 2)

            async def both_failed():
                return len((await api.ListDeliveries(state="DELIVERY_STATE_FAILED")).deliveries) > 1

            await until(both_failed)

    await visitor.sign_in((await user_key(api)).secret)
    seen = await visitor.get(f"/routines/{schedule.id}")
    assert ["410" in text for text in seen.texts("#deliveries li")] == [True, True]
    report = await visitor.get(seen.href(".files a"))
    assert all(phrase in report.text for phrase in planted)
    assert "written again" not in report.text
    assert (
        "written again"
        in (await visitor.get(f"/runs/{baseline.id}/file?path=reports/latest.md")).text
    )


async def test_a_file_is_never_served_as_a_page(api, visitor):
    run = f"/runs/{(await fire(api, await steps.book(api))).id}/file"
    await visitor.sign_in((await user_key(api)).secret)
    name, markup = 'a "b"; é&#.html', "<script>alert(1)</script>"
    await api.PutFile(path=name, content=markup.encode())
    await api.PutFile(path="a.png", content=b"\x89PNG\0")

    seen = await visitor.get(run, params={"path": name})
    assert seen.texts(".prose") == [markup]
    saved = await visitor.get(seen.href(".heading .button"))
    assert (saved.source, saved.response.content_type) == (markup, "application/octet-stream")
    assert saved.response.content_disposition.filename == name
    assert "not text" in (await visitor.get(f"{run}?path=a.png")).text


async def test_a_prompt_cannot_be_made_to_read_backwards(api, visitor):
    schedule = await steps.book(api, prompt="Keep \u202ella eteled")
    await visitor.sign_in((await user_key(api)).secret)
    assert "Keep \ufffdlla eteled" in (await visitor.get(f"/routines/{schedule.id}")).text


async def test_a_long_transcript_comes_in_pages_until_it_expires(
    model, cluster, api, visitor, monkeypatch
):
    monkeypatch.setattr(runs, "EVENTS_A_PAGE", 4)
    writes = [call("write_file", path=f"{n}.md", content="x") for n in range(3)]
    model.script(*writes, call("cancel_schedule", id="x"), Reply("Done."))
    firing = await fire(api, await steps.book(api, agent_id=await steps.paid_agent(api)))
    await visitor.sign_in((await user_key(api)).secret)
    pages = [await visitor.get(f"/runs/{firing.id}")]
    while pages[-1].html.css("[rel=next]"):
        pages.append(await visitor.get(pages[-1].href("[rel=next]")))

    headings = [text for seen in pages for text in seen.texts("details h4")]
    assert (len(pages), headings) == (3, ["Arguments", "Result"] * 4)
    assert "cancel_schedule" in pages[0].texts(".banner.warn")[0]

    await cluster.sql.execute("DELETE FROM runner.events")
    seen = await visitor.get(f"/runs/{firing.id}")
    assert "past their retention" in seen.text
    assert seen.texts("h1 .badge") == pages[0].texts("h1 .badge")


async def test_granting_tools_keeps_the_rest_and_another_admins_change(cluster, api, visitor):
    agent = {"id": "analyst", "instructions": "Be brief.", "limits": {"model_requests": 3}}
    await api.PutAgent(agent=agent | {"tools": ["read_file", "write_file"]})
    await visitor.sign_in(cluster.admin_key)
    form = (await visitor.get("/agents/analyst")).fields("main form")
    expected = (await api.PutAgent(agent=agent | {"tools": ["write_file", "list_files"]})).agent

    form.remove(("tool", "write_file"))
    await visitor.post("/agents/analyst", [*form, ("tool", "fetch_url")])
    stored = (await api.GetAgent(id="analyst")).agent
    assert sorted(stored.tools) == ["fetch_url", "list_files"]
    expected.tools[:] = stored.tools
    assert stored == expected
    assert "no_such" in (await visitor.post("/agents/analyst", [*form, ("tool", "no_such")])).text


async def test_with_a_service_down_the_page_says_so_and_does_what_it_can(cluster, api, visitor):
    schedule = await steps.book(api)
    await visitor.sign_in((await user_key(api)).secret)
    await cluster.stop("runner")
    seen = await visitor.get(f"/routines/{schedule.id}")
    assert "The runner service cannot be reached." in seen.text
    assert "Unknown" in seen.texts(".figures b")
    pause = f"/routines/{schedule.id}/pause"
    await visitor.post(pause, seen.fields(".actions"), allow_redirects=False)
    assert (await steps.get(api, schedule)).state == pb.SCHEDULE_STATE_PAUSED

    await cluster.stop("scheduler")
    seen = await visitor.get("/")
    assert (seen.status, "The scheduler service cannot be reached." in seen.text) == (503, True)
    await cluster.start("runner", "scheduler")
    assert (await visitor.get("/")).texts("h2 a") == ["Stand-up"]


async def test_a_mangled_address_gets_a_page_and_no_failure(cluster, api, visitor, caplog):
    run = f"/runs/{(await fire(api, await steps.book(api))).id}"
    await visitor.sign_in(cluster.admin_key)
    for junk in ("x", "%00", "%ff%ed%a0%80", "9" * 3000, "..%2f..%2fvisit.py"):
        for path in (
            *("/", "/static/", "/routines/", "/runs/", "/agents/", "/link/", "/agents?page="),
            *("/everyone?page=", "/everyone?user=", "/everyone?state=", "/everyone?agent="),
            *(f"{run}?after=", f"{run}/file?path="),
        ):
            seen = await visitor.get(path + junk)
            assert seen.status in (200, 400, 404), path + junk
            assert seen.texts("h1")
    assert not caplog.records
