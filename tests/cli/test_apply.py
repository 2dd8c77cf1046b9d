import pytest

PACKAGE = """\
name: routines
agents:
  - id: digest
    tools: [read_file, write_file]
schedules:
  - name: Digest
    agent_id: digest
    when: 0 7 * * 1-5
    prompt: Summarise.
  - name: Launch
    agent_id: reminder
    when: at:2061-07-14T09:00:00Z
    prompt: no
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "routines.yaml").write_text(PACKAGE)
    return tmp_path / "routines.yaml"


async def state(shell):
    return await shell.json("agents", "list"), await shell.json("schedules", "list")


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("0 7", "0 8").split("  - name: Launch")[0],
        lambda text: text.replace("digest", "briefing"),
        lambda text: text.replace(", write_file", "").replace("Summarise", "Sum up"),
        lambda text: text.replace("read_file, ", ""),
    ],
    ids=["retimed and pruned", "new agent", "fewer tools", "agent only"],
)
async def test_a_dry_run_changes_nothing_and_shows_what_applying_does(api, shell, file, edit):
    for text in (PACKAGE, edit(PACKAGE)):
        file.write_text(text)
        before = await state(shell)
        *planned, summary = (await shell.ok("apply", "-f", file, "--dry-run")).splitlines()
        assert summary.endswith("Nothing was changed.")
        assert await state(shell) == before
        assert planned == (await shell.ok("apply", "-f", file)).splitlines()[:-1] != []
        again = await shell.json("apply", "-f", file)
        assert {change["kind"] for change in again["changes"]} == {"unchanged"}


async def test_a_refusal_names_its_line_and_nothing_is_written(api, shell, file):
    file.write_text(PACKAGE.replace("at:2061-07-14T09:00:00Z", "minutely"))
    before = await state(shell)
    result = await shell("apply", "-f", file)
    assert result.code == 1
    assert "routines.yaml:12:11: A recurring schedule may fire at most" in result.err
    assert await state(shell) == before


async def test_applying_from_another_zone_moves_no_clock(api, shell, file, monkeypatch):
    await shell.ok("apply", "-f", file)
    before = await state(shell)
    assert {schedule["time_zone"] for schedule in before[1]} == {"Europe/Berlin"}
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        await shell.ok("apply", "-f", file)
    assert await state(shell) == before
