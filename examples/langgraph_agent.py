"""A LangGraph agent that Smallhours runs over AG-UI.

    AGENT_TOKEN=... python examples/langgraph_agent.py 8700

Register http://127.0.0.1:8700/ with PutAgent, and AGENT_TOKEN as its `remote_token`. It uses a
scripted model, unless AGENT_MODEL names one of LangChain's: openai:gpt-4o-mini, say, with
langchain-openai installed.
"""

import hmac
import os
import sys
from typing import Annotated

import uvicorn
from ag_ui.core import RunAgentInput
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import Depends, FastAPI, Header, HTTPException
from langchain.chat_models import init_chat_model
from langchain_core.messages import SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command
from scripted_model import ScriptedModel
from typing_extensions import TypedDict

from smallhours import Client, errors

TOKEN = os.environ["AGENT_TOKEN"].encode()
MODEL = init_chat_model(name) if (name := os.environ.get("AGENT_MODEL")) else ScriptedModel()
ORDERS = {"user-1": "Order 1041 ships today."}
OPEN_ORDERS = {
    "name": "open_orders",
    "description": "List the user's open orders.",
    "parameters": {"type": "object", "properties": {}},
}

smallhours = Client(api_key="")  # VerifyGrant needs no key


# The adapter puts the request's tools and context under "ag-ui", and each forwarded prop by name.
State = TypedDict(
    "State", {"messages": Annotated[list, add_messages], "ag-ui": dict, "smallhours": dict}
)


async def think(state: State) -> Command:
    instructions = SystemMessage(state["ag-ui"]["context"][0].value)
    model = MODEL.bind_tools([OPEN_ORDERS, *state["ag-ui"]["tools"]])
    reply = await model.ainvoke([instructions, *state["messages"]])
    own = any(call["name"] == "open_orders" for call in reply.tool_calls)
    # Ending with a call unanswered hands it to Smallhours, which comes back with the result.
    return Command(update={"messages": [reply]}, goto="look_up" if own else END)


def look_up(state: State) -> Command:
    """This agent's own tool. Smallhours records it, and cannot approve or deny it."""
    calls = state["messages"][-1].tool_calls
    orders = ORDERS.get(state["smallhours"]["userId"], "No open orders.")
    own = [ToolMessage(orders, tool_call_id=c["id"]) for c in calls if c["name"] == "open_orders"]
    return Command(update={"messages": own}, goto="think" if len(own) == len(calls) else END)


def authenticate(
    input_data: RunAgentInput,
    authorization: Annotated[str, Header()] = "",
    x_smallhours_token: Annotated[str, Header()] = "",
) -> None:
    """The token shows that Smallhours is calling. A grant also shows for which user and run."""
    if not hmac.compare_digest(x_smallhours_token.encode(), TOKEN):
        raise HTTPException(401)
    run = input_data.forwarded_props["smallhours"]
    if run["unattended"]:
        try:
            claims = smallhours.verify_grant(token=authorization.removeprefix("Bearer ")).claims
        except errors.Unauthenticated:
            raise HTTPException(401) from None
        if (claims.user_id, claims.run_id) != (run["userId"], run["runId"]):
            raise HTTPException(403)


graph = StateGraph(State).add_node(think).add_node(look_up).add_edge(START, "think")
agent = LangGraphAgent(
    name="orders",
    # This keeps every thread until the process ends. In production, use one that expires them.
    graph=graph.compile(checkpointer=InMemorySaver()),
    emit_interrupt_outcome=True,
    emit_raw_events=False,
)
app = FastAPI()
add_langgraph_fastapi_endpoint(app, agent, dependencies=[Depends(authenticate)])

if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
