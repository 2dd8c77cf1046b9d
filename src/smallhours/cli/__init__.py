"""The `smallhours` command. A command's module is imported only when the command is used."""

import io
import os
import sys
import zoneinfo


def main() -> None:
    from smallhours.cli.app import run

    # The tzdata package, as in the scheduler. The system's rules may differ.
    zoneinfo.reset_tzpath([])
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by whoever started us
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    raise SystemExit(run(sys.argv[1:]))
