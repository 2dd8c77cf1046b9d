"""`smallhours channels` and `smallhours messages`."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from smallhours.cli import lookup, output, session
from smallhours.cli.exits import Mistake
from smallhours.cli.session import LIST, PLAIN, ListOptions, Options
from smallhours.runner.v1 import channels_pb2
from smallhours.runner.v1.channels_pb2 import Message

channels = App(
    name="channels",
    help="List and make channels.\n\nName a CHANNEL by its name or its id.",
)


def messages(
    *,
    channel: str = "",
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    options: ListOptions = LIST,
) -> None:
    """Read a channel's latest messages, oldest first.

    Parameters
    ----------
    channel
        Default: your private channel.
    follow
        Keep waiting for new ones. With --json, each message is one line.
    """
    with options.connect() as client:
        channel_id = lookup.channel(client, channel)
        pages = client.list_messages(
            channel_id=channel_id, newest_first=True, page_size=options.page_size
        )
        latest = options.take(pages)[::-1]
        if follow:
            after = latest[0].sequence - 1 if latest else 0
            for message in client.watch_messages(channel_id=channel_id, after_sequence=after):
                if options.json:
                    output.dump(message, indent=None)
                else:
                    show_message(message)
        elif options.json:
            output.dump(latest)
        elif not latest:
            output.note("No messages.")
        else:
            for message in latest:
                show_message(message)
            client.mark_read(channel_id=channel_id, sequence=latest[-1].sequence)


def show_message(message: Message) -> None:
    author = {
        channels_pb2.AUTHOR_USER: message.user_id,
        channels_pb2.AUTHOR_AGENT: message.agent_id,
    }.get(message.author, "Smallhours")
    source = f"  (schedule {output.short(message.schedule_id)})" if message.schedule_id else ""
    output.say(f"{output.moment(message.create_time)}  {output.one_line(author)}{source}")
    output.say(f"{output.indented(message.text.rstrip())}\n")


@channels.command(name="list")
def list_(*, options: ListOptions = LIST) -> None:
    """List your channels."""
    with options.connect() as client:
        found = options.take(client.list_channels(page_size=options.page_size))
    columns: dict[str, Any] = {
        "id": lambda c: c.id,
        "name": lambda c: c.name or "(private)" * c.private,
        "unread": lambda c: c.unread_count,
    }
    output.table(options.json, found, columns, "No channels.", wrap=("id", "name"))


@channels.command
def create(name: str, /, *, options: Options = PLAIN) -> None:
    """Make a channel whose only member is you."""
    with options.connect() as client:
        made = client.create_channel(name=name).channel
    output.result(options.json, made, f'Made "{made.name}" ({made.id}).')


@channels.command
def members(
    channel: str,
    /,
    *,
    users: Annotated[list[str] | None, Parameter(name="--set", consume_multiple=True)] = None,
    options: Options = PLAIN,
) -> None:
    """List a channel's members, or replace them.

    Parameters
    ----------
    users
        The users who are its members from now on. It needs an admin or service key.
    """
    if users == [] or any("," in user for user in users or ()):
        raise Mistake("--set takes users' ids with spaces between them, as in --set user-1 user-2.")
    with options.connect() as client:
        channel_id = lookup.channel(client, channel)
        if users:
            found = client.set_members(channel_id=channel_id, user_ids=users).channel
        else:
            found = client.get_channel(id=channel_id).channel
    output.result(options.json, found, "\n".join(found.member_ids))


@channels.command
def post(text: str, /, *, channel: str = "", options: Options = PLAIN) -> None:
    """Post a message without starting a run.

    Parameters
    ----------
    channel
        Default: your private channel.
    """
    with options.connect() as client:
        posted = client.post_message(channel_id=lookup.channel(client, channel), text=text).message
    output.result(options.json, posted, "Posted.")


@channels.command
def delete(channel: str, /, *, yes: bool = False, options: Options = PLAIN) -> None:
    """Delete a channel with its messages and files. It needs an admin or service key.

    Parameters
    ----------
    yes
        Do not ask first.
    """
    with options.connect() as client:
        channel_id = lookup.channel(client, channel)
        session.confirm(f"Delete {channel!r} with its messages and files?", yes)
        reply = client.delete_channel(id=channel_id)
    output.result(options.json, reply, f"Deleted {channel}.")
