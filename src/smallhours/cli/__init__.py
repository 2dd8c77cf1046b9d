"""The `smallhours` command. A command's module is imported only when the command is used."""

import io
import sys
import zoneinfo


def main() -> None:
    from smallhours.cli.app import run

    # The tzdata package, as in the scheduler. The system's rules may differ.
    zoneinfo.reset_tzpath([])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    raise SystemExit(run(sys.argv[1:]))
