"""Model clients: one for each model, shared by all of a replica's runs.

The SDKs take seconds to import, so a client is built in the import thread, on first use.
"""

import contextlib
from typing import TYPE_CHECKING, Any

from smallhours.settings import Env
from smallhours.type.v1.cause_pb2 import CAUSE_PLATFORM
from smallhours_runner import settings
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools import late
from smallhours_runner.turn import Stop, Turn, failure

if TYPE_CHECKING:
    from pydantic_ai.models import Model

KEYS = {"openai": settings.OPENAI_API_KEY, "anthropic": settings.ANTHROPIC_API_KEY}
# A reasoning model can be silent for minutes. The run's own time limit also applies.
_SILENCE_SECONDS = 600


def model_name(turn: Turn) -> str:
    return turn.agent.model or settings.MODEL(turn.runtime.env)


async def connect(runtime: Runtime, model: str) -> "Model[Any]":
    """Raises `Stop` if the deployment is not set up for this model."""
    if model not in runtime.models:
        if not model:
            raise _not_configured("The agent names no model, and SMALLHOURS_MODEL is not set.")
        provider, _, name = model.partition(":")
        base_url, key = _base_url(runtime.env, provider), KEYS[provider](runtime.env)
        if not (base_url or key):
            raise _not_configured(f"{model} needs {KEYS[provider].name}, which is not set.")
        build = _openai if provider == "openai" else _anthropic
        runtime.models[model] = late.IMPORTER.submit(build, name, base_url, key or "none")
    client: Model[Any] = await late.shared(runtime.models[model])
    return client


async def close(runtime: Runtime) -> None:
    for built in runtime.models.values():
        with contextlib.suppress(ImportError):
            await (await late.shared(built)).client.close()


def _not_configured(detail: str) -> Stop:
    return Stop(failure("MODEL_NOT_CONFIGURED", f"{detail} Tell an operator.", CAUSE_PLATFORM))


def _base_url(env: Env, provider: str) -> str:
    default = settings.MODEL(env).partition(":")[0] or "openai"
    return settings.MODEL_BASE_URL(env) if provider == default else ""


def _client_options(sdk: Any, base_url: str, key: str) -> dict[str, Any]:
    import httpx2

    # aiohttp, because httpx's own pool scans every connection for every request. 0 is no limit.
    limits = httpx2.Limits(max_connections=0, keepalive_expiry=4)
    return {
        "api_key": key,
        "base_url": base_url or None,
        # A retry inside the SDK would be a call with no hold.
        "max_retries": 0,
        "timeout": httpx2.Timeout(_SILENCE_SECONDS, connect=10),
        "http_client": sdk.DefaultAioHttpClient(limits=limits, follow_redirects=False),
    }


def _openai(name: str, base_url: str, key: str) -> "Model[Any]":
    import openai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile, openai_model_profile
    from pydantic_ai.providers.openai import OpenAIProvider

    reasons = bool(openai_model_profile(name).get("openai_supports_reasoning"))
    profile = OpenAIModelProfile(
        # Otherwise a stream that was cut looks complete.
        openai_chat_streaming_requires_finish_reason=True,
        # Some servers repeat the totals in every chunk, and summing those would overcharge.
        openai_chat_streaming_repeats_usage_totals=True,
        # Compatible servers all know `max_tokens`. OpenAI's reasoning models refuse it.
        openai_chat_supports_max_completion_tokens=reasons or not base_url,
    )
    client = openai.AsyncOpenAI(**_client_options(openai, base_url, key))
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client), profile=profile)


def _anthropic(name: str, base_url: str, key: str) -> "Model[Any]":
    import anthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    # This SDK adds the version to the URL itself.
    base_url = base_url.rstrip("/").removesuffix("/v1")
    client = anthropic.AsyncAnthropic(**_client_options(anthropic, base_url, key))
    return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
