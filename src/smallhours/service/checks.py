"""Checks on request fields. Each refusal names the field and the limit."""

import functools
import importlib.resources
import re
from collections.abc import Mapping, Sized
from typing import Any
from zoneinfo import ZoneInfo

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from smallhours.errors import InvalidArgument, NotFound

MAX_ID = 200
# Well above the limit of any one list, so that a near miss is told that list's own.
MAX_LIST = 50_000
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The years 1970 to 9000, so that no arithmetic on a time overflows.
_SECONDS = {
    "google.protobuf.Timestamp": range(221_845_392_000),
    "google.protobuf.Duration": range(3_155_760_000),
}


def invalid(field: str, problem: str) -> InvalidArgument:
    return InvalidArgument("INVALID_FIELD", f"{field} {problem}.", field=field)


def text(field: str, value: str, limit: int, *, required: bool = False) -> str:
    if required and not value.strip():
        raise invalid(field, "is required")
    if len(value) > limit:
        raise invalid(field, f"has {len(value):,} characters; the limit is {limit:,}")
    return value


def number(field: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise invalid(field, f"must be from {least:,} to {most:,}, not {value:,}")
    return value


def length(field: str, items: Sized, limit: int) -> None:
    if len(items) > limit:
        raise invalid(field, f"has {len(items):,} entries; the limit is {limit:,}")


def any_list(field: str, items: Sized) -> None:
    if len(items) > MAX_LIST:
        raise invalid(field, f"has {len(items):,} entries, far more than any list may have")


def user_id(field: str, value: str) -> str:
    if not value.isprintable():
        raise invalid(field, "must not contain control characters")
    return text(field, value, MAX_ID, required=True)


def labels(field: str, value: Mapping[str, str]) -> dict[str, str]:
    length(field, value, 20)
    return {
        text(f"{field} key", key, 63, required=True): text(f"{field}[{key}]", value[key], 200)
        for key in sorted(value)
    }


def not_found(noun: str, name: str) -> NotFound:
    """The same for what does not exist and for what is another user's."""
    return NotFound(f"{noun.upper()}_NOT_FOUND", f"There is no {noun} {name[:MAX_ID]!r}.")


def is_uuid(value: str) -> bool:
    return _UUID.fullmatch(value) is not None


def uuid(noun: str, value: str, field: str = "id") -> str:
    """The id as it is stored. One that cannot be an id is NOT_FOUND, like any other unknown one."""
    canonical = text(field, value, MAX_ID, required=True).strip().lower()
    if not is_uuid(canonical):
        raise not_found(noun, value)
    return canonical


def zone(value: str, field: str = "time_zone") -> ZoneInfo:
    """An IANA zone in any letter case; UTC if empty. `.key` is its proper name."""
    if not (found := known_zone(value)):
        raise invalid(field, f"{value[:100]!r} is not an IANA time zone such as Europe/Berlin")
    return found


def known_zone(value: str) -> ZoneInfo | None:
    name = _zone_names().get(value.strip().lower() or "utc")
    return _load_zone(name) if name else None


@functools.cache
def _load_zone(name: str) -> ZoneInfo:
    """From the tzdata package and not the host, so that every replica has the same rules."""
    with importlib.resources.files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


@functools.cache
def _zone_names() -> dict[str, str]:
    names = importlib.resources.files("tzdata").joinpath("zones").read_text().split()
    return {name.lower(): name for name in names}


def storable(message: Message, path: str = "") -> None:
    """Refuses what no handler should have to think of: NUL, unknown enums, impossible times."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_ENUM, field.TYPE_MESSAGE):
            if not field.is_repeated:
                _storable_value(field, value, path)
                continue
            any_list(path + field.name, value)
            if field.message_type and field.message_type.GetOptions().map_entry:
                entry = field.message_type.fields_by_name
                for key in value:
                    _storable_value(entry["key"], key, f"{path}{field.name}.")
                    _storable_value(entry["value"], value[key], f"{path}{field.name}.")
            else:
                for item in value:
                    _storable_value(field, item, path)


def _storable_value(field: FieldDescriptor, value: Any, path: str) -> None:
    if isinstance(value, str):
        if "\0" in value:
            raise invalid(path + field.name, "must not contain a NUL character")
    elif field.enum_type:
        if value not in field.enum_type.values_by_number:
            raise invalid(path + field.name, f"has the unknown value {value}")
    elif seconds := _SECONDS.get(value.DESCRIPTOR.full_name):
        if value.seconds not in seconds or not 0 <= value.nanos < 10**9:
            raise invalid(path + field.name, "is negative or too large")
    else:
        storable(value, f"{path}{field.name}.")
