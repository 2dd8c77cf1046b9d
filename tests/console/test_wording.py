"""Markdown, money, times and transcripts, without a server."""

from datetime import UTC, datetime, timedelta

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from smallhours.console import markdown, routines, transcript, words
from smallhours.runner.v1.runs_pb2 import Run, RunEvent, RunState
from smallhours.scheduler.v1 import schedule_pb2 as pb
from smallhours_scheduler import clock

PIECES = [
    *"[]()<>!*_`|-#\"'\\&:= \n\t",
    *("javascript:x", "data:text/html,", "http://a.example", "//a.example", "/sign-out", "&#106;"),
    *("<img src=x>", "<script>", "```", "![a](", "[a](", "\n|:-|-:|\n", " onclick=x", "\n\n"),
    *("<http://b.example>", "](http://a.example)"),
]
TAGS = "p br hr h3 h4 h5 h6 ul ol li em strong s code pre blockquote a span div table thead tbody"


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_markdown_makes_only_harmless_elements(text):
    for node in LexborHTMLParser(f"<body>{markdown.render(text)}").css("body *"):
        assert node.tag in (*TAGS.split(), "tr", "th", "td")
        assert set(node.attributes) <= {"class", "href", "rel", "title", "start", "tabindex"}
        assert node.attributes.get("href", "http:").startswith(("http:", "https:"))


@pytest.mark.parametrize(
    "text",
    [
        "<!-- kept -->",
        "[kept]: https://example.com",
        "[kept](/sign-out)",
        f"{'- ' * 30}deep\n\nkept",
        f"{'> ' * 30}kept",
        "|a" * 300 + "|\n" + "|-" * 300 + "|" + "\nkept" * 200,
        f"{'<b> ' * markdown.MOST_CHARACTERS}kept",
    ],
    ids=lambda text: text[:12],
)
def test_markdown_loses_no_text(text):
    assert LexborHTMLParser(markdown.render(text)).body.text().strip() == text


def test_a_command_in_a_warning_is_code_and_the_rest_is_text():
    assert markdown.with_code("<b> `<i>` `") == "&lt;b&gt; <code>&lt;i&gt;</code> `"


def test_a_link_names_the_host_that_it_really_leads_to():
    shown = markdown.render("[https://bank.example](https://bank.example@other.example/a)")
    assert LexborHTMLParser(shown).body.text().strip() == "https://bank.example (other.example)"
    assert "(other.example)" in markdown.render("[<https://bank.example> a](https://other.example)")


@pytest.mark.parametrize(
    ("micros", "shown"),
    [(0, "$0.00"), (1, "$0.000001"), (140, "$0.00014"), (50_000, "$0.05"), (10**9, "$1,000.00")],
)
def test_a_small_charge_never_reads_as_free(micros, shown):
    assert words.money(micros) == shown


def test_times_read_in_the_schedules_zone_or_say_that_they_do_not():
    now = datetime(2027, 7, 14, 7, tzinfo=UTC)
    time = Timestamp(seconds=int(now.timestamp()))
    assert words.moment(time, "Europe/Berlin", now) == "Wed 14 Jul, 09:00 CEST"
    assert words.moment(time, "Gone/Zone", now.replace(year=2028)) == "Wed 14 Jul 2027, 07:00 UTC"
    assert words.relative(time, now - timedelta(minutes=80)) == "in 80 minutes"
    assert words.relative(time, now + timedelta(hours=49)) == "2 days ago"


def test_every_state_and_outcome_has_its_words():
    everything = [
        *(pb.Schedule(state=state) for state in pb.ScheduleState.values()[1:]),
        *(pb.Firing(outcome=outcome) for outcome in pb.FiringOutcome.values()[1:]),
        *(Run(state=state) for state in RunState.values()[1:]),
    ]
    assert [each for each in everything if words.status(each).label == "Unknown"] == []
    assert words.status(pb.Firing(outcome=99)).label == "Unknown"


@pytest.mark.parametrize("period", [pb.BUDGET_PERIOD_DAY, pb.BUDGET_PERIOD_MONTH])
@pytest.mark.parametrize("zone", ["UTC", "Pacific/Chatham", "America/Havana", "America/Santiago"])
def test_spend_is_counted_from_when_the_scheduler_counts_it(zone, period):
    schedule = pb.Schedule(time_zone=zone, budget={"period": period})
    for hours in range(0, 366 * 24, 7):
        now = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=hours)
        theirs = clock.budget_period_start(period, zone, now)
        assert routines.period_start(schedule, now).timestamp() == theirs.timestamp()


def test_a_transcript_drops_text_that_was_asked_for_again():
    events = [
        RunEvent(text={"text": "Half a sen"}),
        RunEvent(retrying={"detail": "HTTP 503."}),
        RunEvent(text={"text": "All "}),
        RunEvent(text={"text": "of it."}),
    ]
    texts = [step.text for step in transcript.fold(events)]
    assert texts == ["Asked the model again. HTTP 503.", "All of it."]
