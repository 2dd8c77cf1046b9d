"""What makes a new stack usable at once: an admin key and, with a model, an agent and credit."""

from collections.abc import Mapping

import psutil

from smallhours import errors
from smallhours.client import Client
from smallhours.runner.v1.agents_pb2 import Agent
from smallhours.runner.v1.credits_pb2 import POOL_PURCHASED, POOL_SUBSCRIPTION
from smallhours.stack import services
from smallhours.stack.files import write_private
from smallhours.stack.home import Home

STARTER_MICROS = 5_000_000
NO_MODEL = "The agent `assistant` has no model, so its chats and schedules will fail."
MEND_MODEL = "Run `down`, then `up` with SMALLHOURS_MODEL and its key. `up` does not keep them."
ASSISTANT = Agent(
    id="assistant",
    description="Books routines, keeps files and reads web pages.",
    instructions=(
        "You are a brief, practical assistant. When the user wants something done later or "
        "regularly, book it with create_schedule, and word its prompt as the work to do then."
    ),
    tools=[
        *("create_schedule", "list_schedules", "update_schedule", "cancel_schedule"),
        *("read_file", "write_file", "list_files", "read_channel", "fetch_url"),
    ],
)


def connect(home: Home, settings: Mapping[str, str]) -> Client:
    return Client(env={**settings, **home.own_client_settings()})


def ensure_admin_key(home: Home, settings: Mapping[str, str]) -> None:
    """Keep the stored key, unless the database has changed or the key was revoked."""
    try:
        with connect(home, settings) as client:
            client.as_user("").get_principal()
    except errors.Unauthenticated:
        write_private(home.key_file, services.run("grants", "admin-key", settings))


def ensure_assistant(home: Home, settings: Mapping[str, str]) -> str:
    """Never undoes an edit to the agent, and never tops the credit up. Says how things stand."""
    with connect(home, settings) as client:
        try:
            client.get_agent(id=ASSISTANT.id)
        except errors.NotFound:
            client.put_agent(agent=ASSISTANT)
        for pool in (POOL_SUBSCRIPTION, POOL_PURCHASED):
            client.add_credit(
                pool=pool,
                amount_micros=STARTER_MICROS,
                reason="The local stack's starting credit",
                request_id=f"local-stack-start-{pool}",
            )
        return (
            f"The agent `{ASSISTANT.id}` uses {settings['SMALLHOURS_MODEL']}. The user "
            f"`{client.user}` was given $5 in each pool, once, as a cap on spending your key.\n"
            f"Left: {balances(client)}."
        )


def lost_its_model(home: Home, client: Client) -> bool:
    """Whether the runner was started without the model that an earlier `up` made the agent for."""
    runner = services.find(home, "runner")
    try:
        if runner is None or runner.environ().get("SMALLHOURS_MODEL"):
            return False
        agent = client.get_agent(id=ASSISTANT.id).agent
    except (psutil.Error, errors.NotFound):
        return False
    return not (agent.model or agent.remote_url)


def balances(client: Client) -> str:
    balance = client.get_balance()
    pools = {"subscription": balance.subscription_micros, "purchased": balance.purchased_micros}
    return ", ".join(f"{pool} ${micros / 1_000_000:.6f}" for pool, micros in pools.items())
