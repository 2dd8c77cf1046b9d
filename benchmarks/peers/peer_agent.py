# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "pydantic-ai-slim[openai]==2.85.0", "openai[aiohttp]", "dbos==3.9.0", "uvloop",
#   "psycopg[binary,pool]", "psutil",
# ]
# ///
"""N runs of a pydantic-ai agent, each with one tool call and 200 streamed tokens, in one process.

--mode bare: nothing is stored. --mode dbos: each run is a workflow, and each model request a step.
--mode dbos-stream: the same, and each token is written to the workflow's stream.
The HTTP client is the aiohttp one that Smallhours uses, and a few runs go first to warm up.
"""

import argparse
import asyncio
import contextlib
import json
import time

import herd
import openai
import uvloop
from dbos import DBOS
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import PartDeltaEvent, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def list_files() -> str:
    """Lists the workspace."""
    return "[]"


async def measure(args, dsn):
    async def follow(_context, events):
        async for event in events:
            is_token = isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta)
            if is_token and args.mode == "dbos-stream":
                await DBOS.write_stream_async("tokens", event.delta.content_delta)

    durable = args.mode != "bare"
    client = openai.AsyncOpenAI(
        base_url=args.model_url, api_key="none", http_client=openai.DefaultAioHttpClient()
    )
    agent = Agent(
        OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client)),
        name="bench",
        instructions="Summarise the workspace.",
        tools=[list_files],
        capabilities=[DBOSDurability(event_stream_handler=follow)] if durable else [],
    )

    async def run() -> str:
        handler = None if durable else follow
        return (await agent.run("Stand-up", event_stream_handler=handler)).output

    if durable:
        run = DBOS.workflow()(run)
        config = {"name": "bench", "system_database_url": dsn, "log_level": "ERROR"}
        DBOS(config=config | {"enable_otlp": False})
        DBOS.launch()

    async def runs(count):
        numbers = iter(range(count))

        async def worker():
            for _ in numbers:
                if not (await run()).endswith("word199"):
                    raise SystemExit("a run did not finish")

        await asyncio.gather(*(worker() for _ in range(args.at_once)))

    await runs(5)
    began = time.perf_counter()
    await runs(args.n)
    seconds = time.perf_counter() - began
    await client.close()
    if durable:
        DBOS.destroy()
    return {"peer": args.mode, "n": args.n, "runs_per_s": args.n / seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dsn", required=True)
    parser.add_argument("--model-url", required=True)
    parser.add_argument("--mode", choices=["bare", "dbos", "dbos-stream"], required=True)
    parser.add_argument("-n", type=int, default=500)
    parser.add_argument("--at-once", type=int, default=16)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        dsn = stack.enter_context(herd.scratch_database(args.dsn))
        print(json.dumps(uvloop.run(measure(args, dsn))))
