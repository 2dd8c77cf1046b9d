"""Exit codes."""

REFUSED = 1  # also a run that did not succeed, and a problem that `doctor` found
MISTAKE = 2
UNREACHABLE = 3
INTERRUPTED = 130


class Mistake(Exception):
    """Something wrong in what was typed or in a file. The message is printed as it is."""
