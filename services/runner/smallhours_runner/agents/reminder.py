"""The built-in agent that posts its prompt."""

from smallhours_runner.turn import Result, Turn


async def run(turn: Turn) -> Result:
    return Result(message=turn.job.prompt)
