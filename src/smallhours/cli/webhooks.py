"""`smallhours webhooks`."""

from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from smallhours.cli import lookup, output, values
from smallhours.cli.session import LIST, PLAIN, ListOptions, Options
from smallhours.client import Client
from smallhours.runner.v1.feed_pb2 import DeliveryState, Webhook, WebhookFormat

webhooks = App(name="webhooks", help="Send messages to a URL.")

Feed = Annotated[
    bool, Parameter(help="Webhooks of the whole deployment's feed, with an admin or service key.")
]


@webhooks.command
def create(
    url: str,
    /,
    *,
    channel: str = "",
    feed: Feed = False,
    format: Literal["json", "text"] = "json",
    options: Options = PLAIN,
) -> None:
    """Make a webhook, and show its signing secret once.

    Parameters
    ----------
    channel
        Whose messages it gets. Default: your private channel's.
    format
        Default: json. `text` is what Slack's incoming webhooks take.
    """
    with options.connect() as client:
        webhook = Webhook(
            url=url,
            channel_id=lookup.channel(client, channel),
            whole_feed=feed,
            format=values.member(WebhookFormat, format),
        )
        reply = _owner(client, feed).create_webhook(webhook=webhook)
    output.note(f"Made webhook {output.short(reply.webhook.id)}. Its secret is shown only now:")
    output.result(options.json, reply, reply.secret)


@webhooks.command(name="list")
def list_(*, feed: Feed = False, options: ListOptions = LIST) -> None:
    """List webhooks."""
    with options.connect() as client:
        found = options.take(_owner(client, feed).list_webhooks(page_size=options.page_size))
    columns: dict[str, Any] = {
        "id": lambda w: output.short(w.id),
        "host": lambda w: w.url,
        "channel": lambda w: "the whole feed" if w.whole_feed else output.channel(w.channel_id),
        "format": lambda w: output.word(w, "format") or "json",
    }
    output.table(options.json, found, columns, "No webhooks.", wrap=("host", "channel"))


@webhooks.command
def deliveries(
    webhook: str = "",
    /,
    *,
    state: Literal["pending", "delivered", "failed"] | None = None,
    feed: Feed = False,
    options: ListOptions = LIST,
) -> None:
    """List deliveries, newest first.

    Parameters
    ----------
    webhook
        Only this webhook's.
    state
        Only those in this state.
    """
    with options.connect() as connected:
        client = _owner(connected, feed)
        found = options.take(
            client.list_deliveries(
                page_size=options.page_size,
                webhook_id=webhook and lookup.webhook(client, webhook),
                state=values.member(DeliveryState, state),
            )
        )
    columns: dict[str, Any] = {
        "queued": lambda d: output.moment(d.create_time),
        "webhook": lambda d: output.short(d.webhook_id),
        "state": lambda d: output.word(d, "state"),
        "tries": lambda d: d.attempts,
        "detail": lambda d: d.detail,
    }
    output.table(options.json, found, columns, "No deliveries.", wrap=["detail"])


@webhooks.command
def delete(webhook: str, /, *, feed: Feed = False, options: Options = PLAIN) -> None:
    """Delete a webhook with its deliveries."""
    with options.connect() as connected:
        client = _owner(connected, feed)
        reply = client.delete_webhook(id=lookup.webhook(client, webhook))
    output.result(options.json, reply, f"Deleted webhook {webhook}.")


def _owner(client: Client, feed: bool) -> Client:
    return client.as_user("") if feed else client
