"""An agent at a URL that speaks AG-UI 1.0.

`wire` makes one request and gives its events, `reading` folds them into the `thread`, and `agent`
makes a turn of as many requests as its tool calls and `questions` need. All that is kept or shown
goes through `hiding`.
"""

from smallhours_runner.agents.remote.agent import run

__all__ = ["run"]
