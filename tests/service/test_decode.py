import pytest

from smallhours.errors import InvalidArgument
from smallhours.scheduler.v1.scheduler_pb2 import ApplySchedulesRequest
from smallhours.service import checks, decode


def test_a_huge_list_is_refused_before_its_entries_are_built():
    # The first entry is malformed, and building it would say so.
    body = b"\x12\x01\xff" + b"\x12\x00" * 1_000_000
    with pytest.raises(InvalidArgument, match="schedules has 1,000,001 entries"):
        decode.request(ApplySchedulesRequest, body)


def test_a_large_request_within_bounds_is_read_whole():
    request = ApplySchedulesRequest(set_name="all", schedules=[{"prompt": "x" * 99}] * 10_000)
    assert decode.request(ApplySchedulesRequest, request.SerializeToString()) == request


def test_a_huge_inner_list_is_refused_before_it_is_walked():
    request = ApplySchedulesRequest(schedules=[{"approved_tools": ["\0"] * 60_000}])
    with pytest.raises(InvalidArgument, match=r"schedules\.approved_tools has 60,000 entries"):
        checks.storable(request)
