"""One model request: authorized, held, streamed and settled, and repeated after a passing fault.

A request runs no tool, so repeating it cannot run one twice. Each attempt has a hold of its own.
"""

import asyncio
import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai import exceptions as faults
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    SystemPromptPart,
    TextPart,
    TextPartDelta,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.tools import ToolDefinition

from smallhours import errors
from smallhours.runner.v1.credits_pb2 import Usage
from smallhours.runner.v1.runs_pb2 import Retrying, RunEvent
from smallhours.service.loops import patiently
from smallhours.tool_definition import Definition
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER, CAUSE_PLATFORM, CAUSE_PROVIDER
from smallhours_runner import settings
from smallhours_runner.agents import providers
from smallhours_runner.credits import holds, prices
from smallhours_runner.tools import values
from smallhours_runner.turn import Result, Stop, Turn, failure

ATTEMPTS = 4
MAX_RETRY_AFTER = 120
# What a chat template adds, in tokens: around a request, around each part, and to explain tools.
_REQUEST_EXTRA, _PART_EXTRA, _TOOLS_EXTRA = 100, 24, 800
_BYTES_PER_TOKEN = 4
_PASSING = (
    faults.ModelRateLimitError,
    faults.ModelUnavailableError,
    faults.ModelServerError,
    faults.ModelConnectionError,
    faults.ModelEmptyResponseError,
    faults.ModelInvalidResponseError,
)
# What only an operator can mend.
_SETUP = (
    faults.ModelAuthenticationError,
    faults.ModelNotFoundError,
    faults.ModelQuotaExceededError,
)
# Providers quote a wrong key with its middle starred out.
_KEY = re.compile(r"\bsk-[\w*.-]{6,}")


@dataclass(frozen=True, slots=True)
class Meter:
    turn: Turn
    model: Model[Any]
    tariff: prices.Tariff
    parameters: ModelRequestParameters
    tools_size: int
    max_tokens: int
    # Whether the text goes to the run's stream as it comes.
    aloud: bool

    @classmethod
    async def open(
        cls, turn: Turn, tools: Sequence[Definition], max_tokens: int, *, aloud: bool = True
    ) -> "Meter":
        runtime, name = turn.runtime, providers.model_name(turn)
        model = await providers.connect(runtime, name)
        try:
            tariff = await patiently(lambda: prices.tariff(runtime.db.pool, runtime.env, name))
        except errors.FailedPrecondition as error:
            raise Stop(failure(error.reason, error.message, CAUSE_PLATFORM)) from None
        offered = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=False,
            )
            for tool in tools
        ]
        size = sum(len(json.dumps([t.name, t.description, t.parameters])) for t in tools)
        parameters = ModelRequestParameters(function_tools=offered)
        return cls(turn, model, tariff, parameters, size, max_tokens, aloud)

    async def request(self, messages: Sequence[ModelMessage]) -> ModelResponse:
        """The model's whole response, or `Stop`."""
        attempts = 0
        while True:
            attempts += 1
            try:
                return await self._attempt(messages)
            except faults.ModelAPIError as error:
                detail = self._explain(error)
                wait = _wait_before_retry(error, attempts)
                if wait is None:
                    raise Stop(_failure(error, detail, attempts)) from None
            self.turn.emit(RunEvent(retrying=Retrying(detail=detail)))
            await asyncio.sleep(wait)

    async def _attempt(self, messages: Sequence[ModelMessage]) -> ModelResponse:
        turn = self.turn
        sizes = [_size(part) for message in messages for part in message.parts]
        sent = sum(sizes) + self.tools_size
        # No tokenizer makes more than one token of a byte.
        most = sent + _REQUEST_EXTRA + _PART_EXTRA * len(sizes)
        most += _TOOLS_EXTRA if self.tools_size else 0
        await turn.authorize()
        hold = await holds.take(turn, self.tariff.bound(most, self.max_tokens))
        stream = None
        try:
            async with model_request_stream(
                self.model,
                messages,
                model_settings={"max_tokens": self.max_tokens},
                model_request_parameters=self.parameters,
                instrument=False,
            ) as stream:
                await self._follow(stream)
        except faults.ModelAPIError:
            raise
        except Exception as error:
            # The SDKs do not validate chunks, so a malformed one fails wherever it is first used.
            problem = f"its answer could not be read ({type(error).__name__}: {error})"
            raise faults.ModelInvalidResponseError(self.model.model_name, problem) from None
        finally:
            response = stream.get() if stream else ModelResponse([])
            usage = _usage(response, sent, self.max_tokens)
            micros, price = self.tariff.charge(usage)
            await holds.settle(turn, hold, micros, price, usage)
        if response.finish_reason == "content_filter":
            said = (response.provider_details or {}).get("refusal", "Reword the request.")
            detail = f"The model or its provider's content filter refused to go on. {said}"
            raise Stop(failure("CONTENT_REFUSED", detail, CAUSE_OWNER))
        return response

    async def _follow(self, stream: StreamedResponse) -> None:
        emit = self.turn.emit_text if self.aloud else len
        async for event in stream:
            if type(event) is PartDeltaEvent:
                if type(event.delta) is TextPartDelta:
                    emit(event.delta.content_delta)
            elif type(event) is PartStartEvent and type(event.part) is TextPart:
                emit(event.part.content)
        # Gateways end a stream that broke upstream with a finish reason of their own.
        broke = (stream.provider_details or {}).get("finish_reason") == "error"
        if broke or stream.state == "incomplete":
            raise faults.ModelConnectionError(stream.model_name, "The stream ended early.")

    def _explain(self, error: faults.ModelAPIError) -> str:
        if isinstance(error, faults.ModelHTTPError):
            body = (
                error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
            )
            said = body.get("message", body) if isinstance(body, dict) else body
            text = f"answered HTTP {error.status_code}: {said or 'no reason given'}"
        elif isinstance(error, faults.ModelConnectionError):
            text = f"could not be reached, or stopped mid-answer: {error.message}"
        else:
            text = f"failed: {error.message}"
        env = self.turn.runtime.env
        secrets = [settings.MODEL_BASE_URL(env), *(key(env) for key in providers.KEYS.values())]
        text = _KEY.sub("[hidden]", values.without(text, *secrets))
        return values.storable(f"The model {providers.model_name(self.turn)} {text}"[:500])


async def ask(turn: Turn, instructions: str, prompt: str, max_tokens: int) -> str:
    """One request with no tools. Its text stays out of the run's stream."""
    meter = await Meter.open(turn, (), max_tokens, aloud=False)
    request = ModelRequest(
        [SystemPromptPart(instructions), UserPromptPart(values.storable(prompt))]
    )
    return values.storable((await meter.request([request])).text or "")


def _size(part: Any) -> int:
    if isinstance(part, ToolCallPart):
        return len(f"{part.tool_name}{part.args or ''}".encode(errors="replace"))
    return len(str(getattr(part, "content", "")).encode(errors="replace"))


def _usage(response: ModelResponse, sent_bytes: int, max_tokens: int) -> Usage:
    """What was reported, with an estimate for what was not. No output and no end cost nothing."""
    reported, complete = response.usage, response.state == "complete" and response.finish_reason
    written = sum(map(_size, response.parts))
    if not (written or complete):
        return Usage()
    cached = reported.cache_read_tokens + reported.cache_write_tokens
    usage = Usage(
        input_tokens=max(reported.input_tokens - cached, 0),
        output_tokens=max(reported.output_tokens, 0),
        cache_read_tokens=max(reported.cache_read_tokens, 0),
        cache_write_tokens=max(reported.cache_write_tokens, 0),
    )
    if not reported.input_tokens:
        usage.input_tokens, usage.estimated = -(-sent_bytes // _BYTES_PER_TOKEN), True
    if written and not (complete and reported.output_tokens):
        guess = min(-(-written // _BYTES_PER_TOKEN), max_tokens)
        usage.output_tokens, usage.estimated = max(guess, usage.output_tokens), True
    return usage


def _wait_before_retry(error: faults.ModelAPIError, attempts: int) -> float | None:
    asked = error.retry_after
    if attempts == ATTEMPTS or not isinstance(error, _PASSING) or (asked or 0) > MAX_RETRY_AFTER:
        return None
    # The jitter keeps a herd that was refused together from coming back together.
    return (0.5 * 3 ** (attempts - 1) if asked is None else asked) * random.uniform(1, 1.25)


def _failure(error: faults.ModelAPIError, detail: str, attempts: int) -> Result:
    detail += f" (tried {attempts} times)" if attempts > 1 else ""
    if isinstance(error, faults.ModelContextWindowExceededError):
        return failure("CONTEXT_TOO_LONG", f"{detail} Ask for less in one run.", CAUSE_OWNER)
    if isinstance(error, _SETUP):
        return failure("PROVIDER_REFUSED", f"{detail} Tell an operator.", CAUSE_PLATFORM)
    return failure("PROVIDER_ERROR", detail, CAUSE_PROVIDER)
