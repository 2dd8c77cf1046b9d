import re

import pytest

from smallhours.cli import package
from smallhours.cli.exits import Mistake

PACKAGE = """\
name: routines
time_zone: Europe/Berlin
agents:
  - id: digest
    tools: [read_file, write_file]
    limits:
      cost: 0.25
schedules:
  - name: 1.10
    agent_id: digest
    when: at:2031-07-14T09:00:00Z
    end_time: 2031-12-31
    budget: 5/month
    omit_history: no
    labels:
      country: no
      slot: 09:00
      code: 007
    prompt: |
      Café first.
      Then the rest.
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "package.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return package.read(file, lambda *_: "UTC")

    return read


def test_no_value_is_retyped_by_its_looks(read):
    found = read(PACKAGE)
    schedule = found.schedules[0].message
    assert (schedule.name, schedule.when) == ("1.10", "at:2031-07-14T09:00:00Z")
    assert dict(schedule.labels) == {"country": "no", "slot": "09:00", "code": "007"}
    assert schedule.prompt == "Café first.\nThen the rest."
    assert schedule.omit_history is False
    assert schedule.end_time.ToJsonString() == "2031-12-31T22:59:59Z"
    assert schedule.budget.amount_micros == 5_000_000
    assert found.agents[0].message.limits.cost_micros == 250_000


SAVED = {
    "bom": PACKAGE.encode("utf-8-sig"),
    "crlf": PACKAGE.replace("\n", "\r\n"),
    "cr": PACKAGE.replace("\n", "\r"),
    "utf-16": PACKAGE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": PACKAGE.encode("utf-16-be"),
    "no last newline": PACKAGE.rstrip(),
    "trailing blanks": PACKAGE.replace("\n", " \t\n"),
    "tabs after colons": PACKAGE.replace(": ", ":\t"),
    "a tab a level": re.sub(r"(?m)^ +", lambda m: "\t" * (len(m[0]) // 2), PACKAGE),
    "a tab for four spaces": re.sub(r"(?m)^    ", "\t", PACKAGE),
    "document markers": f"---\n{PACKAGE}...\n",
}


def test_a_name_that_looks_the_same_is_the_same_schedule(read):
    composed, decomposed = (PACKAGE.replace("1.10", n) for n in ("Caf\xe9 1", "Cafe\u0301\xa01"))
    assert read(composed) == read(decomposed)


@pytest.mark.parametrize("way", SAVED)
def test_a_package_reads_the_same_however_it_was_saved(read, way):
    assert read(SAVED[way]) == read(PACKAGE)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("agent_id:", "agent:", "10:5: A schedule has no key 'agent'. Did you mean agent_id?"),
        ("budget: 5/month", "when: daily", "13:5: 'when' is already given on line 11"),
        ("at:2031-07-14T09:00:00Z", "*/30 * * * *", "11:11: A value that begins with * needs"),
        ("at:2031-07-14T09:00:00Z", "@daily", "11:11: A value that begins with @ needs"),
        ("at:2031", "at: 2031", "11:13: A value with a colon and a space"),
        ("name: 1.10", "name: Post in #general", "9:19: YAML drops the rest of this line"),
        ("name: 1.10", "name: !urgent thing", "9:11: A value that begins with ! needs"),
        ("name: 1.10", "name: [draft]", "9:11: name must be text"),
        ("name: 1.10", "name:", "9:10: name has no value"),
        ("0.25", "0,25", "7:13: cost is '0,25', but"),
        ("2031-12-31", "01/02/2031", "12:15: end_time is '01/02/2031', but"),
        ("history: no", "history: nope", "14:19: omit_history is 'nope', but"),
        ("Europe/Berlin", "Berlin", "2:12: time_zone is 'Berlin', but"),
        ("name: routines\n", "", "1:1: A package with schedules needs name"),
        ("    agent_id: digest\n", "", "9:5: A schedule needs agent_id"),
        ("schedules:", "  - id: digest\nschedules:", "8:9: The id 'digest' is already used on"),
        ("schedules:", "---\nschedules:", "8:1: A second document"),
        ("name: routines", "name:\xa0routines", "1:6: This is a no-break space"),
        ("Café", "\x1b[2J", "20:7: YAML cannot hold the character '\\x1b'"),
        ("[read_file, write_file]", "[" * 500, "5:29: This is nested more than 20 deep"),
        ("[read_file, write_file]", "\n    " + "- " * 100_000, "6:39: This is nested more than 20"),
        ("  - id: digest", "  - &loop\n    <<: *loop\n    id: digest", "4:5: An agent must be"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_mistake_is_reported_with_its_place(read, old, new, said):
    with pytest.raises(Mistake, match=re.escape(f"package.yaml:{said}")):
        read(PACKAGE.replace(old, new))


def test_a_legacy_encoding_is_refused_rather_than_guessed(read):
    with pytest.raises(Mistake, match="20:10: This is neither UTF-8 nor UTF-16"):
        read(PACKAGE.encode("cp1252"))


def test_tabs_whose_width_changes_the_meaning_are_refused(read):
    ambiguous = "agents:\n- id: a\n  instructions: |\n\t One\n\t\t Two\n"
    with pytest.raises(Mistake, match="4:1: This line is indented with a tab"):
        read(ambiguous)


def test_an_emptied_list_of_schedules_must_be_written_out(read):
    with pytest.raises(Mistake, match="schedules must be a list"):
        read("name: routines\nschedules:\n")
    assert read("name: routines\nschedules: []").schedules == []
    assert read("agents: []").schedules is None


def test_an_empty_list_of_tools_approves_none_and_anchors_share_keys(read):
    first, second = read(
        "name: n\nschedules:\n"
        "- &usual {name: a, agent_id: x, prompt: p, when: daily, approved_tools: []}\n"
        "- {<<: *usual, name: b}\n"
    ).schedules
    assert first.message.read_only
    assert (second.message.name, second.message.when) == ("b", "daily")
