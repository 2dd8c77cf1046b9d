"""Two more real AG-UI agents, each with a tool of its own that stops to ask.

`/pydantic` is pydantic-ai's adapter, and `/langgraph` a graph whose messages are never streamed.
"""

import json
import sys

import uvicorn
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI, Request
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import SystemPromptPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.ui.ag_ui import AGUIAdapter

app = FastAPI()
NOTE = {"path": "note.md", "content": "Refunded order 7."}


async def scripted(messages, _):
    parts = [part for message in messages for part in message.parts]
    results = [str(part.content) for part in parts if isinstance(part, ToolReturnPart)]
    if len(results) < 2:
        name, arguments = ("write_file", NOTE) if results else ("refund", {"order": 7})
        yield {0: DeltaToolCall(name, json.dumps(arguments))}
    else:
        told = next(part.content for part in parts if isinstance(part, SystemPromptPart))
        yield f"{results[0]} "
        yield told.splitlines()[0]


agent = Agent(FunctionModel(stream_function=scripted), output_type=[str, DeferredToolRequests])


@agent.tool_plain(requires_approval=True)
def refund(order: int) -> str:
    return f"Refunded {order}."


@app.post("/pydantic")
async def run(request: Request):
    return await AGUIAdapter.dispatch_request(request, agent=agent, manage_system_prompt="client")


def step(state: MessagesState):
    if state["messages"][-1].type == "tool":
        return {"messages": [AIMessage("Noted.")]}
    note = NOTE | {"content": f"Refunded order {interrupt('Which order?')}."}
    return {
        "messages": [AIMessage("", tool_calls=[{"id": "c", "name": "write_file", "args": note}])]
    }


graph = StateGraph(MessagesState).add_node(step).add_edge(START, "step")
for path, says_so in (("/langgraph", True), ("/langgraph-default", False)):
    compiled = graph.compile(checkpointer=InMemorySaver())
    adapter = LangGraphAgent(name="asks", graph=compiled, emit_interrupt_outcome=says_so)
    add_langgraph_fastapi_endpoint(app, adapter, path)

if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
