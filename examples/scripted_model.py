"""A chat model with fixed habits, so that the LangGraph example runs without a provider's key.

Asked for something every weekday, it books that. Otherwise it calls each of its tools whose name
has `open_` in it, and repeats what they say.
"""

import json
import re
import uuid

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(names=[tool["name"] for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages, **options))

    def _stream(self, messages, stop=None, run_manager=None, *, names):
        last = messages[-1]
        results = [message.text for message in messages if message.type == "tool"]
        asked = re.search(r"(?i)every weekday, (.+)\Z", last.text)
        if results and any(call["name"] == "create_schedule" for call in _calls(messages)):
            chunks = [{"content": "Not booked." if last.status == "error" else "Booked."}]
        elif results:
            chunks = [{"content": word} for word in re.findall(r"\S+\s*", " ".join(results))]
        elif asked and "create_schedule" in names:
            chunks = _call(0, "create_schedule", prompt=asked[1], when="0 8 * * 1-5")
        else:
            reads = [name for name in names if "open_" in name]
            chunks = [chunk for n, name in enumerate(reads) for chunk in _call(n, name)]
        for fields in chunks:
            yield ChatGenerationChunk(message=AIMessageChunk(**{"content": ""} | fields))


def _calls(messages):
    return [call for message in messages if message.type == "ai" for call in message.tool_calls]


def _call(index, name, **arguments):
    """As providers stream one: its name, then its arguments."""
    parts = [{"name": name, "id": str(uuid.uuid4()), "args": ""}, {"args": json.dumps(arguments)}]
    return [{"tool_call_chunks": [part | {"index": index}]} for part in parts]
