"""The table of commands, and what each kind of error becomes."""

import errno
import os
import sys
from collections.abc import Sequence
from typing import Literal

from cyclopts import App, CycloptsError, Group, Parameter, UnknownOptionError, UnusedCliTokensError

from smallhours.cli.exits import INTERRUPTED, MISTAKE, REFUSED, UNREACHABLE, Mistake
from smallhours.terminal import printable

# The summaries are here so that `--help` imports no command.
COMMANDS = {
    "Everyday": [
        ("chat:chat", "Talk to an agent, and approve what it wants to do."),
        ("watch:watch", "Watch a list of web pages, and report what changes."),
        ("schedules:schedules", "Book, inspect and change schedules."),
        ("apply:apply", "Make agents and schedules match a YAML package."),
        ("channels:messages", "Read a channel's messages."),
        ("runs:runs", "List, follow, approve and cancel runs."),
        ("files:files", "Read and write a channel's workspace."),
        ("channels:channels", "List and make channels."),
        ("webhooks:webhooks", "Send messages to a URL."),
        ("console:console", "Serve the Routines page."),
        ("mcp:mcp", "Give an MCP host the booking tools."),
    ],
    "Administration": [
        ("agents:agents", "Define agents and grant them tools."),
        ("agents:connectors", "Register MCP servers, and store tokens for them."),
        ("credits:credits", "Balances, the ledger and prices."),
        ("access:keys", "Make and revoke API keys."),
        ("access:users", "Disable, enable and erase users."),
        ("firing:firing", "Hold and release firing during an incident."),
        ("audit:audit", "Read the three audit logs as one."),
        ("doctor:doctor", "Say what is wrong, and how to mend it."),
    ],
    "The stack": [
        ("stack:up", "Start whatever is not running on this machine."),
        ("stack:down", "Stop what `up` started, and keep the data."),
        ("stack:status", "Say which services are running and healthy."),
        ("stack:env", "Print the addresses, the admin key and the user."),
        ("stack:demo", "Watch schedules fire on a throwaway stack."),
        ("stack:serve", "Run one service in the foreground."),
        ("stack:sweep", "Fire what is due, without serving the API."),
        ("stack:migrate", "Bring the database's schemas up to date."),
    ],
}

app = App(
    name="smallhours",
    help="Run AI agents when nobody is there.",
    # Markdown help would load a parser and a highlighter at start-up.
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_int_as_exit_code_else_zero",
)
_OTHER = Group("Other", sort_key=len(COMMANDS))
for flag in ("--help", "--version"):
    app[flag].group = _OTHER
for rank, (title, commands) in enumerate(COMMANDS.items()):
    group = Group(title, sort_key=rank)
    for place, (path, summary) in enumerate(commands):
        app.command(f"smallhours.cli.{path}", help=summary, group=group, sort_key=place)


@app.command(group=_OTHER)
def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script.

    Parameters
    ----------
    shell
        Which shell.
    """
    print(app.generate_completion(shell=shell))
    if shell == "zsh":
        # Its #compdef line counts only in a file on $fpath, and not under `eval`.
        print("compdef _cyclopts_smallhours smallhours")


def run(arguments: Sequence[str]) -> int:
    try:
        for argument in arguments:
            # Bytes that are no text arrive as surrogates, which no request can carry.
            if any("\ud800" <= character <= "\udfff" for character in argument):
                raise Mistake(f"The argument {argument!a} is not valid UTF-8.")
        if arguments and arguments[0].partition("=")[0] in ("--json", "--user"):
            raise Mistake("Options go after the command, as in `smallhours runs list --json`.")
        code: int = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        code, message = _explain(error)
        print(f"error: {printable(message)}", file=sys.stderr)
    return code


def _explain(error: Exception) -> tuple[int, str]:
    from smallhours import errors
    from smallhours.settings import SettingError
    from smallhours.stack.errors import StackError

    if isinstance(error, CycloptsError):
        error.verbose = False
        command = " ".join(["smallhours", *(error.command_chain or ())])
        problem = str(error)
        if isinstance(error, UnusedCliTokensError):
            left = " ".join((error.unused_tokens or [])[:5])
            problem = f"{left!r} is left over. A value with spaces or a * in it needs quotes."
        if isinstance(error, UnknownOptionError) and " " in error.token.value.partition("=")[0]:
            problem = "Text that begins with - goes last, after the options and a --."
        return MISTAKE, f"{problem}\nSee `{command} --help`."
    if isinstance(error, Mistake | SettingError):
        return MISTAKE, str(error)
    if isinstance(error, errors.Unavailable | errors.DeadlineExceeded):
        return UNREACHABLE, f"{error}\n`smallhours doctor` says what to do."
    if isinstance(error, errors.Error):
        return REFUSED, f"{error} ({error.reason})"
    if isinstance(error, StackError):
        return REFUSED, str(error)
    if isinstance(error, OSError) and error.filename:
        return MISTAKE, f"{error.filename}: {error.strerror}."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return REFUSED, f"{error.strerror}."
    raise error
