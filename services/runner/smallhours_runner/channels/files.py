"""A channel's workspace. Files are rows, so a path is only a name and can lead nowhere else."""

import unicodedata
from collections.abc import Mapping

from smallhours import errors
from smallhours.runner.v1.channels_pb2 import File
from smallhours.service import checks
from smallhours.service.db import Connection, Executor
from smallhours_runner.channels import directory

MAX_PATH = 300
MAX_FILE_BYTES = 3 * 2**20
MAX_FILES = 5000
MAX_WORKSPACE_BYTES = 256 * 2**20


def clean_path(path: str) -> str:
    """The path as it is stored: no leading `./`, and accents in one form on every system."""
    checks.text("path", path, MAX_PATH, required=True)
    path = unicodedata.normalize("NFC", path).removeprefix("./")
    if "\\" in path or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in path):
        raise checks.invalid("path", "must not contain a backslash or a control character")
    if any(part in ("", ".", "..") for part in path.split("/")):
        raise checks.invalid(
            "path", f"{path!r} must be relative, such as notes/today.md, with no `..` or empty part"
        )
    return path


async def get(conn: Executor, channel_id: str, path: str) -> tuple[File, bytes] | None:
    row = await conn.fetchrow(
        "SELECT * FROM runner.files WHERE channel_id = $1 AND path = $2",
        channel_id,
        clean_path(path),
    )
    if not row:
        return None
    return File(path=row["path"], size=row["size"], update_time=row["update_time"]), row["content"]


async def read(conn: Executor, channel_id: str, path: str) -> bytes | None:
    found = await get(conn, channel_id, path)
    return found[1] if found else None


async def write(
    conn: Connection, channel_id: str, files: Mapping[str, bytes], user_id: str = ""
) -> list[File]:
    """In a transaction. A refusal changes nothing. Erasing `user_id` deletes these files."""
    contents = {clean_path(path): content for path, content in files.items()}
    for path, content in contents.items():
        if len(content) > MAX_FILE_BYTES:
            raise errors.InvalidArgument(
                "FILE_TOO_LARGE",
                f"{path} has {len(content):,} bytes; the limit is {MAX_FILE_BYTES:,} (3 MiB).",
            )
    if not contents:
        return []
    await directory.lock_one(conn, channel_id)
    await _require_room(conn, channel_id, contents)
    rows = await conn.fetch(
        """INSERT INTO runner.files (channel_id, user_id, path, content)
           SELECT $1, $2, unnest($3::text[]), unnest($4::bytea[])
           ON CONFLICT (channel_id, path) DO UPDATE
               SET content = excluded.content, user_id = $2, update_time = now()
           RETURNING path, size, update_time""",
        channel_id,
        user_id,
        list(contents),
        list(contents.values()),
    )
    return [File(**dict(row)) for row in rows]


async def _require_room(conn: Connection, channel_id: str, contents: dict[str, bytes]) -> None:
    [(count, size)] = await conn.fetch(
        "SELECT count(*), coalesce(sum(size), 0) FROM runner.files"
        " WHERE channel_id = $1 AND path <> ALL ($2)",
        channel_id,
        list(contents),
    )
    if count + len(contents) > MAX_FILES:
        limit = f"{MAX_FILES:,} files"
    elif size + sum(map(len, contents.values())) > MAX_WORKSPACE_BYTES:
        limit = f"{MAX_WORKSPACE_BYTES // 2**20} MiB"
    else:
        return
    raise errors.ResourceExhausted(
        "WORKSPACE_FULL", f"A workspace holds at most {limit}. Delete some files first."
    )


async def listing(
    conn: Executor, channel_id: str, prefix: str, after: str, limit: int
) -> list[File]:
    """By path, from the first one beyond `after`."""
    rows = await conn.fetch(
        """SELECT path, size, update_time FROM runner.files
           WHERE channel_id = $1 AND path >= $2 AND starts_with(path, $2) AND path > $3
           ORDER BY path LIMIT $4""",
        channel_id,
        unicodedata.normalize("NFC", prefix).removeprefix("./"),
        after,
        limit,
    )
    return [File(**dict(row)) for row in rows]


async def delete(conn: Executor, channel_id: str, path: str) -> bool:
    status = await conn.execute(
        "DELETE FROM runner.files WHERE channel_id = $1 AND path = $2", channel_id, clean_path(path)
    )
    return status == "DELETE 1"
