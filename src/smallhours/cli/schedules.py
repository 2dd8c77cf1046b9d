"""`smallhours schedules`."""

import itertools
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter
from google.protobuf.field_mask_pb2 import FieldMask

from smallhours.cli import lookup, output, session, transcript, values
from smallhours.cli.exits import Mistake
from smallhours.cli.session import PLAIN, WIDE_LIST, Count, Options, WideListOptions
from smallhours.client import Client
from smallhours.runner.v1.feed_pb2 import DELIVERY_STATE_FAILED
from smallhours.scheduler.v1.schedule_pb2 import Firing, Schedule, ScheduleState

schedules = App(
    name="schedules",
    help="Book, inspect and change schedules.\n\n"
    "Name a SCHEDULE by its name, its id, or the end of its id as `list` shows it.",
)


@Parameter(name="*")
@dataclass(frozen=True)
class Fields:
    name: str | None = None
    """What to call it."""

    time_zone: str | None = None
    """The IANA zone that --when is read in. A new schedule gets the terminal's."""

    channel: str | None = None
    """Where it posts. A new schedule posts to your private channel."""

    tool: list[str] | None = None
    """A write tool that its runs may use. Repeat it for more. Default: the agent's."""

    read_only: Annotated[bool | None, Parameter(negative="--no-read-only")] = None
    """Approve no write tool."""

    label: list[str] | None = None
    """KEY=VALUE, copied to its runs and charges. Repeat it for more."""

    budget: str | None = None
    """Dollars that its runs may spend, such as 0.50/day or 5/month."""

    until: str | None = None
    """Nothing fires after this, such as 2027-12-31 or 2027-12-31T18:00."""

    max_runs: Annotated[Count | None, Parameter(show_default=False)] = None
    """Finish after this many runs."""

    grace: str | None = None
    """How late a run may start, such as 30m."""

    time_limit: str | None = None
    """How long a run may take, such as 5m."""

    history: Annotated[bool | None, Parameter(negative="--no-history")] = None
    """Whether its runs see the channel's recent messages. Default: they do."""

    def given(self, client: Client, zone: str) -> dict[str, Any]:
        """The fields of a Schedule that were typed. An empty value clears its field."""
        read = {
            "name": (self.name, self.name),
            "time_zone": (self.time_zone, self.time_zone),
            "channel_id": (self.channel, lookup.channel(client, self.channel)),
            "approved_tools": (self.tool, values.names(self.tool)),
            "read_only": (self.read_only, self.read_only),
            "labels": (self.label, values.labels(self.label)),
            "budget": (self.budget, values.option("--budget", values.budget, self.budget)),
            "end_time": (
                self.until,
                values.option("--until", values.last_moment, self.until, zone),
            ),
            "max_runs": (self.max_runs, self.max_runs),
            "grace": (self.grace, values.option("--grace", values.duration, self.grace)),
            "time_limit": (
                self.time_limit,
                values.option("--time-limit", values.duration, self.time_limit),
            ),
            "omit_history": (self.history, not self.history),
        }
        fields: dict[str, Any] = {
            field: value for field, (typed, value) in read.items() if typed is not None
        }
        if self.tool is not None:
            # To the API an empty list means all of the agent's tools.
            fields.setdefault("read_only", not fields["approved_tools"])
        return fields


NO_FIELDS = Fields()


@schedules.command
def create(
    prompt: str,
    /,
    *,
    when: str,
    agent: str,
    fields: Fields = NO_FIELDS,
    dry_run: bool = False,
    options: Options = PLAIN,
) -> None:
    """Book a schedule.

    Parameters
    ----------
    prompt
        What the agent is told each time.
    when
        Such as in:10m, at:2027-07-14T09:00, every:2h, daily or "0 9 * * 1-5".
    agent
        Which agent. `reminder` posts the prompt as it is.
    dry_run
        Check it and show it, but book nothing.
    """
    with options.connect() as client:
        zone = fields.time_zone or session.time_zone()
        given = fields.given(client, zone)
        given["time_zone"] = zone
        schedule = Schedule(prompt=prompt, when=when, agent_id=agent, **given)
        booked = client.create_schedule(schedule=schedule, validate_only=dry_run).schedule
    if dry_run:
        booked.ClearField("id")  # nothing has it
    _announce("Would book" if dry_run else "Booked", booked, options)


@schedules.command(name="list")
def list_(
    *,
    agent: str = "",
    state: Literal["active", "paused", "disabled", "finished"] | None = None,
    label: list[str] | None = None,
    options: WideListOptions = WIDE_LIST,
) -> None:
    """List schedules, newest first.

    Parameters
    ----------
    agent
        Only this agent's.
    state
        Only those in this state.
    label
        Only those with this KEY=VALUE.
    """
    with options.connect() as client:
        found = options.take(
            client.list_schedules(
                page_size=options.page_size,
                agent_id=agent,
                state=values.member(ScheduleState, state),
                labels=values.labels(label),
            )
        )
    columns: dict[str, Any] = {
        "id": lambda s: output.short(s.id),
        **({"user": lambda s: s.user_id} if options.everyone else {}),
        "name": lambda s: s.name,
        "when": lambda s: s.description,
        "state": lambda s: "failing" if _is_failing(s) else output.word(s, "state"),
        "next": lambda s: output.moment(s.next_run_time),
    }
    output.table(options.json, found, columns, "No schedules.", wrap=("user", "name", "when"))


@schedules.command
def show(schedule: str, /, *, firings: Count = 10, options: Options = PLAIN) -> None:
    """Show a schedule, and what became of its latest firings.

    Parameters
    ----------
    firings
        How many firings.
    """
    with options.connect() as client:
        found = client.get_schedule(id=lookup.schedule(client, schedule)).schedule
        pages = client.list_firings(schedule_id=found.id, page_size=firings)
        latest = list(itertools.islice(pages, firings))
        deliveries = client.list_deliveries(schedule_id=found.id, state=DELIVERY_STATE_FAILED)
        failed = list(itertools.islice(deliveries, 3))
    if options.json:
        return output.dump({"schedule": found, "firings": latest, "failed_deliveries": failed})
    lost = "\n".join(f"{output.moment(each.create_time)}: {each.detail}" for each in failed)
    output.details({"Name": found.name, "Id": found.id, **_facts(found), "Not delivered": lost})
    output.say()
    columns: dict[str, Any] = {
        "due": lambda f: output.moment(f.due_time),
        "outcome": lambda f: output.word(f, "outcome") + f" ×{f.count}" * (f.count > 1),
        "cost": lambda f: output.dollars(f.cost_micros),
        "run": lambda f: output.short(f.run_id),
        "detail": _firing_detail,
    }
    return output.table(False, latest, columns, "No firings yet.", wrap=["detail"])


@schedules.command
def preview(
    when: str, /, *, time_zone: str = "", count: Count = 5, options: Options = PLAIN
) -> None:
    """Say what a `when` means and when it would fire. Nothing is booked.

    Parameters
    ----------
    when
        Such as "0 9 * * 1-5".
    time_zone
        Default: the terminal's.
    count
        How many times, up to 100.
    """
    with options.connect() as client:
        zone = time_zone or session.time_zone()
        reply = client.preview_schedule(when=when, time_zone=zone, count=count)
    local = [time.ToDatetime(values.zone(reply.time_zone)) for time in reply.times]
    lines = [reply.description, *(f"  {time:%a %Y-%m-%d %H:%M:%S %Z}" for time in local)]
    output.result(options.json, reply, "\n".join(lines))


@schedules.command
def edit(
    schedule: str,
    /,
    *,
    prompt: str | None = None,
    when: str | None = None,
    agent: str | None = None,
    fields: Fields = NO_FIELDS,
    dry_run: bool = False,
    options: Options = PLAIN,
) -> None:
    """Change only what you name. An empty value, as in --budget "", clears it.

    Parameters
    ----------
    prompt
        A new prompt. It is approved anew, with the tools that you name or else the agent's.
    when
        A new time, read in the schedule's own zone.
    agent
        Another agent.
    dry_run
        Check it and show it, but change nothing.
    """
    with options.connect() as client:
        old = client.get_schedule(id=lookup.schedule(client, schedule)).schedule
        typed = {"prompt": prompt, "when": when, "agent_id": agent}
        given = fields.given(client, fields.time_zone or old.time_zone)
        given |= {field: value for field, value in typed.items() if value is not None}
        if not given:
            raise Mistake("Nothing to change. `smallhours schedules edit --help` lists what can.")
        reply = client.update_schedule(
            schedule=Schedule(id=old.id, etag=old.etag, **given),
            update_mask=FieldMask(paths=list(given)),
            validate_only=dry_run,
        )
    _announce("Would change" if dry_run else "Changed", reply.schedule, options)


@schedules.command
def pause(schedule: str, /, *, note: str = "", options: Options = PLAIN) -> None:
    """Switch a schedule off.

    Parameters
    ----------
    note
        Why.
    """
    with options.connect() as client:
        paused = client.pause_schedule(id=lookup.schedule(client, schedule), note=note).schedule
    output.result(options.json, paused, f"{_title(paused)} is {output.word(paused, 'state')}.")


@schedules.command
def resume(schedule: str, /, *, options: Options = PLAIN) -> None:
    """Switch a schedule back on."""
    with options.connect() as client:
        resumed = client.resume_schedule(id=lookup.schedule(client, schedule)).schedule
    next_run = output.full_moment(resumed.next_run_time)
    output.result(options.json, resumed, f"Resumed {_title(resumed)}. Next run: {next_run}.")


@schedules.command
def trigger(schedule: str, /, *, follow: bool = False, options: Options = PLAIN) -> int:
    """Run a schedule now. Its next time stays as it is.

    Parameters
    ----------
    follow
        Show the run as it happens, and exit with 1 unless it succeeds.
    """
    with options.connect() as client:
        firing = client.trigger_schedule(id=lookup.schedule(client, schedule)).firing
        if follow:
            return transcript.follow(client, firing, options.json)
    words = f"Triggered. To see its run: smallhours runs follow {output.short(firing.id)}"
    output.result(options.json, firing, words)
    return 0


@schedules.command
def delete(schedule: str, /, *, options: Options = PLAIN) -> None:
    """Delete a schedule, and stop its runs."""
    with options.connect() as client:
        found = client.get_schedule(id=lookup.schedule(client, schedule)).schedule
        client.delete_schedule(id=found.id)
    output.result(options.json, found, f"Deleted {_title(found)}.")


def _facts(schedule: Schedule) -> dict[str, object]:
    state = output.word(schedule, "state")
    runs = f"{schedule.run_count} of {schedule.max_runs}"
    return {
        "Prompt": schedule.prompt,
        "When": schedule.description,
        "Written as": schedule.when,
        "Next run": output.full_moment(schedule.next_run_time),
        "State": f"{state}: {schedule.state_detail}" if schedule.state_detail else state,
        "Failures": schedule.failure_count and f"{schedule.failure_count} in a row",
        "Agent": schedule.agent_id,
        "Channel": output.channel(schedule.channel_id),
        "May write with": ", ".join(schedule.approved_tools) or "no tool",
        "Budget": output.budget(schedule.budget),
        "Until": output.full_moment(schedule.end_time),
        "Runs": schedule.max_runs and runs,
        "Grace": output.span(schedule.grace),
        "Time limit": output.span(schedule.time_limit),
        "History": schedule.omit_history and "hidden from its runs",
        "Labels": output.pairs(schedule.labels),
        "Package": schedule.set_name,
    }


def _announce(verb: str, schedule: Schedule, options: Options) -> None:
    if options.json:
        return output.dump(schedule)
    output.say(f"{verb} {_title(schedule)}.\n")
    return output.details(_facts(schedule))


def _title(schedule: Schedule) -> str:
    name = f'"{output.one_line(schedule.name, 60)}"'
    return f"{name} ({output.short(schedule.id)})" if schedule.id else name


def _is_failing(schedule: Schedule) -> bool:
    return bool(schedule.failure_count) and output.word(schedule, "state") == "active"


def _firing_detail(firing: Firing) -> str:
    return f"{'Triggered by hand. ' * firing.triggered}{firing.detail}"
