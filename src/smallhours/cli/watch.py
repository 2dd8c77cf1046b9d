"""`smallhours watch`."""

import hashlib
import itertools
import os
import shlex
from pathlib import Path

from google.protobuf.field_mask_pb2 import FieldMask

from smallhours.cli import files, output, session, transcript
from smallhours.cli.exits import Mistake
from smallhours.cli.session import PLAIN, Options
from smallhours.client import Client
from smallhours.scheduler.v1.schedule_pb2 import SCHEDULE_STATE_ACTIVE, Schedule

AGENT = "competitor-watch"
# Marks the schedules that this command made. Its value stands for the file's path.
LABEL = "watch"
DEFAULT_PROMPT = "Report what changed on the pages in watchlist.csv."


def watch(
    file: Path,
    /,
    *,
    when: str = "",
    name: str = "",
    prompt: str = "",
    time_zone: str = "",
    options: Options = PLAIN,
) -> int:
    """Watch a list of web pages, and report what changes.

    The watch gets a channel of its own, and reads the pages once now as its baseline. Run the
    command again, with the same file or the same --name, to update it.

    Parameters
    ----------
    file
        A CSV with a `url` column, or a plain list of URLs.
    when
        Such as "0 8 * * 1" for Mondays at 08:00. A new watch needs it.
    name
        What to call the watch and its channel. Default: the file's name.
    prompt
        What you care about, for a model to rank the changes by.
    time_zone
        A new watch gets the terminal's.
    """
    content = files.read(file)
    if not content.strip():
        raise Mistake(f"{file} is empty. Put one URL on each line.")
    path = os.path.realpath(os.path.expanduser(file))
    source = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    typed = {"when": when, "prompt": prompt, "time_zone": time_zone}
    given = {field: value for field, value in typed.items() if value}
    with options.connect() as client:
        watches = [s for s in client.list_schedules(agent_id=AGENT) if LABEL in s.labels]
        if old := _same_watch(watches, name.strip(), source):
            schedule = _update(client, old, source, given, content)
        elif when:
            given["name"] = name.strip() or _free_name(client, file.stem, watches)
            schedule = _create(client, source, given, content)
        else:
            raise Mistake('A new watch needs --when, such as --when "0 8 * * 1" for Mondays.')
        return _first_run(client, schedule, "Updated" if old else "Watching", options.json)


def _same_watch(watches: list[Schedule], name: str, source: str) -> Schedule | None:
    """With no name the path decides, since two folders may each hold a watchlist.csv."""
    if name:
        same = [each for each in watches if each.name.casefold() == name.casefold()]
    else:
        same = [each for each in watches if each.labels[LABEL] == source]
    if len(same) > 1:
        names = ", ".join(repr(each.name) for each in same)
        raise Mistake(f"That fits {len(same)} watches: {names}. Say which with --name.")
    return same[0] if same else None


def _free_name(client: Client, stem: str, watches: list[Schedule]) -> str:
    taken = {each.name.casefold() for each in (*watches, *client.list_channels(page_size=1000))}
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name.casefold() not in taken)


def _create(client: Client, source: str, given: dict[str, str], content: bytes) -> Schedule:
    schedule = Schedule(
        name=given["name"],
        agent_id=AGENT,
        when=given["when"],
        prompt=given.get("prompt", DEFAULT_PROMPT),
        time_zone=given.get("time_zone") or session.time_zone(),
        labels={LABEL: source},
    )
    # Checked first, so that a mistake leaves no channel behind.
    client.create_schedule(schedule=schedule, validate_only=True)
    schedule.channel_id = client.create_channel(name=schedule.name).channel.id
    client.put_file(channel_id=schedule.channel_id, path="watchlist.csv", content=content)
    return client.create_schedule(schedule=schedule).schedule


def _update(
    client: Client, old: Schedule, source: str, given: dict[str, str], content: bytes
) -> Schedule:
    changed = {field: value for field, value in given.items() if value != getattr(old, field)}
    schedule = Schedule(id=old.id, labels={**old.labels, LABEL: source})
    for field, value in changed.items():
        setattr(schedule, field, value)
    mask = FieldMask(paths=["labels", *changed])
    client.update_schedule(schedule=schedule, update_mask=mask, validate_only=True)
    client.put_file(channel_id=old.channel_id, path="watchlist.csv", content=content)
    return client.update_schedule(schedule=schedule, update_mask=mask).schedule


def _first_run(client: Client, schedule: Schedule, verb: str, as_json: bool) -> int:
    short = output.short(schedule.id)
    if schedule.state != SCHEDULE_STATE_ACTIVE:
        state = output.word(schedule, "state")
        words = f"Updated {schedule.name}, which is {state}: smallhours schedules resume {short}"
        output.result(as_json, {"schedule": schedule}, words)
        return 0
    firing = client.trigger_schedule(id=schedule.id).firing
    if as_json:
        run = client.wait(firing, timeout=transcript.HANDOFF_SECONDS)
        output.dump({"schedule": schedule, "run": run})
        return transcript.exit_code(run)
    output.say(f'{verb} "{schedule.name}" ({short}). {schedule.description}.')
    output.say(f"Next run: {output.full_moment(schedule.next_run_time)}. Reading the pages now.\n")
    code = transcript.follow(client, firing, as_json=False)
    namesakes = [c for c in client.list_channels(page_size=1000) if c.name == schedule.name]
    named = [c.id for c in namesakes] == [schedule.channel_id]
    channel = shlex.quote(schedule.name if named else schedule.channel_id)
    output.say(f"\nIts news:    smallhours messages --channel {channel}")
    output.say(f"Its report:  smallhours files get reports/latest.md --channel {channel}")
    return code
