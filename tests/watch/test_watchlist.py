import pytest

from smallhours_runner.agents.watch import advice, watchlist
from smallhours_runner.agents.watch.watchlist import Row, parse

CLEAN = "url,name,brief\nhttps://a.test/pricing,Café,Prices\nhttps://b.test/,Bolt,\n"
ROWS = [Row("https://a.test/pricing", "Café", "Prices"), Row("https://b.test/", "Bolt")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", " , ").encode(),
        CLEAN.replace("url,name,brief", '"URL","Name","BRIEF"').encode(),
        CLEAN.replace("https://", "").encode(),
        CLEAN.replace("\n", ",,\n,,,,\n").encode(),
        f"Competitors, spring\n\n{CLEAN}# later\n".encode(),
        f"Links\nexported from sheets.test\nsep=,\n{CLEAN}".encode(),
        CLEAN.partition("\n")[2].encode(),
        "Company,Page URL,Notes\nCafé,a.test/pricing,Prices\nBolt,b.test/".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert parse(content) == (ROWS, {})


def test_a_plain_list_of_urls_is_a_watchlist():
    rows, faults = parse(b"a.test/pricing\n- https://b.test/?ids=1,2#top\n127.0.0.1:81/x\n")
    urls = ["https://a.test/pricing", "https://b.test/?ids=1,2", "http://127.0.0.1:81/x"]
    assert [row.url for row in rows] == urls and not faults


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (",Nameless,", "has no URL"),
        ("ask sales,Vague,", "not a web address"),
        ("ftp://c.test,Files,", "not an http or https"),
        ("http://[bad,Broken,", "malformed"),
        ("https://me:hunter2@c.test,,", "holds a login"),
        ("HTTPS://A.test/pricing/#plans,Again,", "listed twice"),
    ],
)
def test_a_bad_row_is_named_and_stops_no_other(line, problem):
    rows, faults = parse(CLEAN.replace("https://b", f"{line}\nhttps://b").encode())
    [note] = faults.values()
    assert rows == ROWS
    assert "Line 3" in note.text and problem in note.text and "hunter2" not in str(note)


def test_a_stray_quote_swallows_no_row_but_a_brief_may_span_lines():
    assert parse(CLEAN.replace("Prices", '"Prices').encode()).rows == ROWS
    rows = parse(CLEAN.replace("Prices", '"Prices,\nlimits"').encode()).rows
    assert [row.brief for row in rows] == ["Prices, limits", ""]


def test_a_label_in_the_middle_of_a_plain_list_is_not_its_header():
    assert len(parse(b"https://a.test\nLinks\nhttps://b.test").rows) == 2


def test_a_fault_keeps_its_identity_when_rows_move():
    assert parse(b"url,name\n,X\n").faults.keys() == parse(b"url,name\na.test\n,X\n").faults.keys()


def test_rows_past_the_limit_are_named():
    rows, faults = parse("\n".join(f"a.test/{n}" for n in range(600)).encode())
    assert len(rows) == watchlist.MAX_ROWS and "the limit is 500" in str(faults)


@pytest.mark.parametrize(
    ("text", "is_delivery"),
    [
        ("Email me the report", True),
        ("then e-mail the weekly report to the team", True),
        ("Send it to sales@acme.test", True),
        ("post the results to Slack", True),
        ("Watch their email pricing and Slack integration", False),
    ],
)
def test_only_a_request_to_send_the_report_is_called_impossible(text, is_delivery):
    assert bool(advice.on_delivery([text])) == is_delivery
