"""Spoils a few fields of a valid request, so that it still reaches its handler."""

import base64
import json

from hypothesis import strategies as st

from smallhours.service.paging import Page
from tests.security.world import is_ours

ODD_TEXT = [
    *("", " ", "\0", "a\0b", "\n", "'; --", "%_\\", "{}", "{0}", "../..", "İ", "\u202e\U0001f319"),
    *("0" * 32, "00000000-0000-0000-0000-000000000000", "private-", "NaN", "-1", "9" * 40),
    *("in:0s", "in:99999999999d", "at:9999-12-31T23:59:59-23:59", "0 0 30 2 *", "every:1w"),
    # At and past the usual limits, and too varied to be compressed into an index entry.
    *(
        "".join(chr(0x20000 + n * 7919 % 40000) for n in range(size))
        for size in (63, 200, 201, 3000)
    ),
    "x" * 200_000,
]
ODD_SECONDS = [
    -(2**63),
    -1,
    0,
    1,
    86_400,
    3_155_759_999,
    221_845_391_999,
    253_402_300_800,
    2**63 - 1,
]
SORT_KEYS = ["1", "9" * 18, "-1", "\0", "\ud800", "1970-01-01T00:00+00:00", "0" * 32, ""]


def paths(kind, above=()):
    for field in kind.fields:
        if field.message_type and is_ours(field.message_type):
            yield from paths(field.message_type, (*above, field))
        else:
            yield (*above, field)


def spoil(draw, request, path, known_text, own_url):
    *above, field = path
    message = request
    for step in above:
        held = getattr(message, step.name)
        if step.is_repeated:
            # The same item twice is a case of its own.
            held.extend(held[:1] * draw(st.integers(0, 1)))
        message = held[0] if step.is_repeated else held
    text = st.sampled_from(ODD_TEXT) | st.sampled_from(known_text) | st.text(max_size=20)
    held = getattr(message, field.name)
    if "url" in field.name:
        # Only ever the test's own server: what follows its `/` cannot change the host.
        setattr(message, field.name, draw(st.just("") | text.map(own_url.__add__)))
    elif field.full_name == "smallhours.runner.v1.Agent.model":
        # Not stored, or a run would call a real provider.
        message.model, request.validate_only = draw(text), True
    elif field.full_name == "smallhours.runner.v1.Handoff.time_zone":
        # With any other, the run rightly fails as the platform's fault.
        message.time_zone = draw(st.sampled_from(["Asia/Kathmandu", "Pacific/Apia"]))
    elif field.name == "page_token":
        message.page_token = draw(text | _forged_tokens(request))
    elif field.message_type:
        _spoil_message(draw, held, field, text)
    elif field.is_repeated:
        held.extend(draw(st.lists(_scalars(field, text), min_size=1, max_size=3)))
    elif field.full_name != "smallhours.runner.v1.PutAgentRequest.validate_only":
        setattr(message, field.name, draw(_scalars(field, text)))


def _scalars(field, text):
    if field.type == field.TYPE_STRING:
        return text
    if field.type == field.TYPE_BYTES:
        return st.binary()
    if field.type == field.TYPE_BOOL:
        return st.booleans()
    if field.enum_type:
        return st.sampled_from([*field.enum_type.values_by_number, -1, 2**31 - 1])
    most = 2**63 - 1 if field.type == field.TYPE_INT64 else 2**31 - 1
    return st.sampled_from([most, -most - 1, -1, 0, 1, min(10**15, most)]) | st.integers(
        -most, most
    )


def _spoil_message(draw, held, field, text):
    match field.message_type.name:
        case "Timestamp" | "Duration":
            held.seconds = draw(st.sampled_from(ODD_SECONDS))
            held.nanos = draw(st.sampled_from([0, 1, 999_999_999, -1, 2**31 - 1]))
        case "FieldMask":
            [target, *_] = field.containing_type.fields
            names = st.sampled_from([*target.message_type.fields_by_name, "*"])
            held.paths.extend(draw(st.lists(names | text, max_size=4)))
        case "Struct":
            keys = st.sampled_from(["type", "properties", "$ref", "required"]) | text
            leaves = st.none() | st.floats() | text | st.just("object")
            values = st.recursive(
                leaves, lambda v: st.lists(v) | st.dictionaries(keys, v), max_leaves=4
            )
            held.update(draw(st.dictionaries(keys, values, max_size=3)))
        case _:
            held.update(draw(st.dictionaries(text, text, max_size=2)))


def _forged_tokens(request):
    """Tokens that pass for this very query's, with sort keys of our choosing."""
    query = type(request)()
    query.CopyFrom(request)
    query.page_size, query.page_token = 1, ""
    [digest] = json.loads(base64.urlsafe_b64decode(Page(query).cut([(), ()], tuple)[1]))
    keys = st.lists(st.sampled_from(SORT_KEYS), min_size=1, max_size=2)
    return keys.map(
        lambda key: base64.urlsafe_b64encode(json.dumps([digest, *key]).encode()).decode()
    )
