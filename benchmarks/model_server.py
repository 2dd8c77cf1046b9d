"""The scripted model as a process: one tool call and then 200 tokens, or with no tools a greeting.

With `--hold N` no answer ends until N requests are waiting, and for a few seconds after.
"""

import argparse
import asyncio
import json

import uvloop

from tests.harness.model import Model, call, say

ANSWER = " ".join(f"word{number}" for number in range(200))


async def serve(hold):
    waiting, release = 0, asyncio.Event()

    def respond(request):
        nonlocal waiting
        model.requests.clear()
        if hold:
            if (waiting := waiting + 1) == hold:
                asyncio.get_running_loop().call_later(5, release.set)
            return say(ANSWER, then=release)
        if not request.tools:
            return say("Hello to you too.")
        if not request.results:
            return call("list_files")
        return say(ANSWER, usage=(100, 200))

    async with Model() as model:
        model.respond = respond
        print(json.dumps(model.env), flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hold", type=int, default=0)
    uvloop.run(serve(parser.parse_args().hold))
