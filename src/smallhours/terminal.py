"""Makes other people's text safe to print."""

import re

# Controls, and the marks that reorder text. Taken one at a time, so that a sequence split
# between two pieces of a stream is disarmed too.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Keeps line feeds and tabs, drops carriage returns and shows other controls as `\\ufffd`."""
    return _CONTROL.sub("\ufffd", text.replace("\r", ""))
