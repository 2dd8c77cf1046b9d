"""Prints each message that a Smallhours webhook delivers, once.

WEBHOOK_SECRET=whsec_... python examples/webhook_receiver.py 8900
"""

import os
import sys

from aiohttp import web
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

signature = Webhook(os.environ["WEBHOOK_SECRET"])
# A delivery can come twice. In production, keep these with the work that they caused.
seen: set[str] = set()


async def receive(request: web.Request) -> web.Response:
    try:
        event = signature.verify(await request.read(), dict(request.headers))
    except (WebhookVerificationError, ValueError):
        return web.Response(status=401)
    if event["type"] == "message.posted" and request.headers["webhook-id"] not in seen:
        seen.add(request.headers["webhook-id"])
        print(event["data"]["message"]["text"], flush=True)
    return web.Response(status=204)


if __name__ == "__main__":
    app = web.Application(client_max_size=8 * 2**20)
    app.router.add_post("/", receive)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None)
