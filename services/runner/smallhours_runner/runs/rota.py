"""Whose turn it is in one lane of the queue. Each replica keeps its own."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from smallhours.service.db import Row
from smallhours_runner.turn import Runnable


@dataclass(frozen=True)
class Rota:
    last_user: str = ""
    # A capped agent has turns of its own, since other agents' runs move `last_user` past those
    # who are waiting for it.
    last_by_agent: Mapping[str, str] = field(default_factory=dict)

    def order(self, heads: Sequence[Row]) -> list[Row]:
        """Rearranges each capped agent's runs among themselves, and leaves the rest in place."""
        earlier: Counter[tuple[str, str]] = Counter()
        places = defaultdict(list)
        for position, head in enumerate(heads):
            user_id, agent_id = head["user_id"], head["agent_id"]
            if last := self.last_by_agent.get(agent_id):
                earlier[user_id, agent_id] += 1
                turn = earlier[user_id, agent_id], user_id <= last, user_id
                places[agent_id].append((turn, position))
        ordered = list(heads)
        for runs in places.values():
            for (_, position), (_, source) in zip(runs, sorted(runs), strict=True):
                ordered[position] = heads[source]
        return ordered

    def after(self, served: Sequence[Row], agents: Mapping[str, Runnable]) -> "Rota":
        last_by_agent = dict(self.last_by_agent)
        for head in served:
            if agents[head["agent_id"]].spec.max_concurrent_runs:
                last_by_agent[head["agent_id"]] = head["user_id"]
            else:
                last_by_agent.pop(head["agent_id"], None)
        return Rota(served[-1]["user_id"], last_by_agent)
