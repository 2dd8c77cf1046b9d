"""`smallhours files`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from smallhours.cli import lookup, output
from smallhours.cli.exits import Mistake
from smallhours.cli.session import LIST, PLAIN, ListOptions, Options

files = App(name="files", help="Read and write a channel's workspace.")

MAX_BYTES = 3 * 2**20
Channel = Annotated[str, Parameter(help="Whose workspace. Default: your private channel's.")]


def read(file: Path) -> bytes:
    """A local file, or `-` for standard input. An endless one is not read to its end."""
    with sys.stdin.buffer if str(file) == "-" else open(os.path.expanduser(file), "rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Mistake(f"{file} is over the limit of {MAX_BYTES >> 20} MiB.")
    return content


@files.command(name="list")
def list_(prefix: str = "", /, *, channel: Channel = "", options: ListOptions = LIST) -> None:
    """List files.

    Parameters
    ----------
    prefix
        Only paths that begin with this.
    """
    with options.connect() as client:
        channel_id = lookup.channel(client, channel)
        pages = client.list_files(channel_id=channel_id, prefix=prefix, page_size=options.page_size)
        found = options.take(pages)
    columns: dict[str, Any] = {
        "path": lambda f: f.path,
        "bytes": lambda f: f.size,
        "written": lambda f: output.moment(f.update_time),
    }
    output.table(options.json, found, columns, "No files.", wrap=["path"])


@files.command
def get(path: str, /, *, channel: Channel = "", options: Options = PLAIN) -> None:
    """Print a file. Redirected, it is the exact bytes; with --json, they are in base64."""
    with options.connect() as client:
        reply = client.get_file(channel_id=lookup.channel(client, channel), path=path)
    if options.json or sys.stdout.isatty():
        output.result(options.json, reply, reply.content.decode(errors="replace").rstrip("\n"))
    else:
        sys.stdout.buffer.write(reply.content)


@files.command
def put(
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    path: str = "",
    /,
    *,
    channel: Channel = "",
    options: Options = PLAIN,
) -> None:
    """Upload a file, in place of any at that path.

    Parameters
    ----------
    file
        A local file, or - for standard input.
    path
        Its path in the workspace. Default: the file's name.
    """
    if str(file) == "-" and not path:
        raise Mistake("Standard input has no name. Give a PATH after the -.")
    content = read(file)
    with options.connect() as client:
        channel_id = lookup.channel(client, channel)
        stored = client.put_file(channel_id=channel_id, path=path or file.name, content=content)
    output.result(options.json, stored.file, f"Wrote {stored.file.path}, {len(content):,} bytes.")


@files.command
def delete(path: str, /, *, channel: Channel = "", options: Options = PLAIN) -> None:
    """Delete a file."""
    with options.connect() as client:
        reply = client.delete_file(channel_id=lookup.channel(client, channel), path=path)
    output.result(options.json, reply, f"Deleted {path}.")
