import base64
import json
from datetime import UTC, datetime
from uuid import UUID, uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smallhours.errors import InvalidArgument
from smallhours.runner.v1.runs_pb2 import ListRunsRequest
from smallhours.service.paging import MAX_BYTES, Page

KEY = (7, "naïve", uuid4(), datetime(2027, 1, 1, 0, 0, 0, 1, UTC))
KINDS = (int, str, UUID, datetime)
TOKEN = Page(ListRunsRequest(page_size=1)).cut([KEY, KEY], tuple)[1]


def test_a_token_resumes_its_own_query_at_any_page_size():
    assert Page(ListRunsRequest(page_size=9, page_token=TOKEN), *KINDS).after == KEY
    with pytest.raises(InvalidArgument, match="page_token"):
        Page(ListRunsRequest(page_token=TOKEN, channel_id="other"), *KINDS)


def test_a_page_is_bounded_in_rows_and_bytes():
    assert [Page(ListRunsRequest(page_size=n)).size for n in (0, 2**31 - 1)] == [50, 1000]
    with pytest.raises(InvalidArgument, match="page_size"):
        Page(ListRunsRequest(page_size=-1))
    rows, token = Page(ListRunsRequest()).cut([KEY] * 9, tuple, lambda row: MAX_BYTES // 2)
    assert len(rows) == 3
    assert token


ODD = ["9" * 30, "\0", "\ud800", "0001-01-01T00:00+23:59", "2027-01-01", "١", None, [], 1]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 4), st.sampled_from(ODD) | st.text())
def test_a_forged_token_is_refused_or_holds_values_that_postgres_takes(position, value):
    parts = json.loads(base64.urlsafe_b64decode(TOKEN))
    parts[position] = value
    token = base64.urlsafe_b64encode(json.dumps(parts).encode()).decode()
    try:
        number, text, _, time = Page(ListRunsRequest(page_token=token), *KINDS).after
    except InvalidArgument:
        return
    assert abs(number) < 2**63
    assert b"\0" not in text.encode()
    assert time.astimezone(UTC).year >= 1969


@pytest.mark.parametrize("content", [b"", b"7", b"null", b"{}", b"[]", b"[" * 5000, b"\xff"])
def test_a_token_of_another_shape_is_refused(content):
    for token in (base64.urlsafe_b64encode(content).decode() + "=", "é"):
        with pytest.raises(InvalidArgument, match="page_token"):
            Page(ListRunsRequest(page_token=token), *KINDS)
