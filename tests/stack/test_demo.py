import asyncio
import re
import signal

import psutil

from tests.harness.model import Model, say


async def test_the_demo_shows_a_grant_a_report_and_a_bill_and_touches_no_real_stack(
    stack, tmp_path
):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    real = {"SMALLHOURS_DATABASE_URL": "not this one", "SMALLHOURS_SWEEP": "off"}
    async with Model() as model:
        model.respond = lambda _request: say("Breathe\x1b[2J.")
        said = await asyncio.to_thread(stack.run, "demo", TMPDIR=str(scratch), **real, **model.env)
    run_id = re.search(r"run_id +(\S+)", said)[1]
    assert f"{run_id}: succeeded, unattended" in said
    assert "Breathe" in said
    assert "\x1b" not in said
    before, after = re.findall(r"subscription \$([\d.]+), purchased \$([\d.]+)", said)
    assert before[0] == after[0] == "5.000000"
    assert float(after[1]) < float(before[1])
    assert not list(scratch.iterdir())
    assert not stack.home.path.exists()


def test_an_interrupted_demo_leaves_nothing_behind(stack, tmp_path):
    with stack.begin("demo", TMPDIR=str(tmp_path)) as demo:
        next(line for line in demo.stdout if line.startswith("booked"))
        started = psutil.Process(demo.pid).children()
        demo.send_signal(signal.SIGTERM)
        demo.communicate()
    assert len(started) == 4
    assert not [process for process in started if process.is_running()]
    assert not list(tmp_path.iterdir())
