"""What a webhook is sent: the body in either format, and its Standard Webhooks headers."""

import json
import re
from datetime import datetime

from google.protobuf.json_format import MessageToDict
from standardwebhooks.webhooks import Webhook

from smallhours.runner.v1 import feed_pb2

# Slack cuts a longer text short.
MAX_TEXT = 40_000
_TYPES = {"message": "message.posted", "run": "run.ended", "charge": "charge.booked"}


def body(entry: feed_pb2.FeedEntry, webhook_format: int) -> bytes:
    if webhook_format == feed_pb2.WEBHOOK_FORMAT_TEXT:
        return json.dumps({"text": inert(entry.message.text)}).encode()
    kind = str(entry.WhichOneof("kind"))
    time = entry.run.end_time if kind == "run" else getattr(entry, kind).create_time
    data = MessageToDict(entry, preserving_proto_field_name=True)
    return json.dumps(
        {"type": _TYPES[kind], "timestamp": time.ToJsonString(), "data": data}
    ).encode()


def inert(text: str) -> str:
    """Text that mentions nobody, and hides no link behind a label."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Some receivers read a bare @name too. An @ inside a word is an address, and stays whole.
    text = re.sub(r"(?<![A-Za-z0-9])@(?=\w)", "@\u200b", text)
    if len(text) > MAX_TEXT:
        text = re.sub(r"&[a-z]*$", "", text[: MAX_TEXT - 1]) + "…"
    return text


def headers(secret: str, delivery_id: str, content: bytes, now: datetime) -> dict[str, str]:
    return {
        "content-type": "application/json",
        "webhook-id": delivery_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(delivery_id, now, content),
    }
