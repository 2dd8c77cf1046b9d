"""Ids that sort by time, so that new rows land together in an index and lists can page by id."""

import os
import time


def new_id() -> str:
    """A version 7 UUID, with the fraction of the millisecond in its first random bits."""
    millis, nanos = divmod(time.time_ns(), 1_000_000)
    random = int.from_bytes(os.urandom(8)) >> 2
    digits = f"{millis:012x}7{nanos * 4096 // 1_000_000:03x}{1 << 63 | random:016x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
