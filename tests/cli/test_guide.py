import re
import shlex
from pathlib import Path

from smallhours import sample
from tests.harness.model import call, say

GUIDE = (Path(__file__).parents[2] / "docs/command-line.md").read_text()


async def test_the_guide_leads_to_a_weekly_watch_and_a_morning_digest(
    model, cluster, shell, tmp_path, monkeypatch
):
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    await shell.ok("credits", "add", "5")
    model.respond = lambda request: (
        say("Decide on lunch.")
        if "Lunch is undecided" in str(request.body)
        else call("read_file", path="notes.md")
        if "read_file" in request.tools
        else say("No summary.")
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "routines.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
    (tmp_path / "notes.md").write_text("Lunch is undecided.")
    with sample.serve() as site:
        (tmp_path / "watchlist.csv").write_bytes(site.watchlist)
        for line in re.findall(r"^smallhours (.*)", GUIDE, re.MULTILINE):
            printed = await shell.ok(*shlex.split(line))

    assert printed.endswith("Decide on lunch.\n")
    booked = {each["name"]: each["when"] for each in await shell.json("schedules", "list")}
    assert booked == {
        "Stand-up": "25 9 * * 1-5",
        "watchlist": "0 8 * * 1",
        "Morning digest": "0 7 * * 1-5",
    }
