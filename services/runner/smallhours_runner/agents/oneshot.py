"""A billed model request with no tools, for a built-in agent that can also do without one."""

from smallhours_runner.agents import providers
from smallhours_runner.tools import late
from smallhours_runner.turn import Stop, Turn


class NoAnswer(Exception):
    """Credit, a limit, the price or the provider stood in the way. The text says which."""


def is_available(turn: Turn) -> bool:
    return bool(providers.model_name(turn))


async def ask(turn: Turn, instructions: str, prompt: str, max_tokens: int = 800) -> str:
    metering = await late.load("agents.metering")
    try:
        text: str = await metering.ask(turn, instructions, prompt, max_tokens)
    except Stop as stop:
        # If it is the run that has to stop, and not only this request, this raises again.
        await turn.authorize()
        raise NoAnswer(stop.result.detail) from None
    if not text.strip():
        raise NoAnswer("The model gave an empty reply.")
    return text
