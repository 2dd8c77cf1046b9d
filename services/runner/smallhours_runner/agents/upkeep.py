"""What agents need from a replica as it starts, runs and stops."""

import contextlib
import functools

from smallhours.service.lifecycle import Service
from smallhours.settings import SettingError
from smallhours_runner import settings
from smallhours_runner.agents import providers, rules
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools import late, net
from smallhours_runner.turn import Stop

_DAY = 86_400


def start(service: Service, runtime: Runtime) -> None:
    model, base_url = settings.MODEL(runtime.env), settings.MODEL_BASE_URL(runtime.env)
    if model and not rules.MODEL.fullmatch(model):
        raise SettingError(
            "SMALLHOURS_MODEL must be openai:NAME or anthropic:NAME. For Ollama or another"
            " compatible server, use openai:NAME and set SMALLHOURS_MODEL_BASE_URL."
        )
    try:
        if base_url:
            net.check_url(base_url)
    except net.FetchError as error:
        raise SettingError(f"SMALLHOURS_MODEL_BASE_URL is wrong: {error}.") from None
    service.resources.push_async_callback(providers.close, runtime)
    if model:
        service.repeat("warm up", functools.partial(_warm_up, runtime, model), _DAY)


async def _warm_up(runtime: Runtime, model: str) -> None:
    """So that the first run does not wait for imports. If this fails, that run says why."""
    await late.load("agents.loop")
    with contextlib.suppress(Stop):
        await providers.connect(runtime, model)
