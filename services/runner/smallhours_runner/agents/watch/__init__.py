"""Competitor Watch, the built-in agent that reports what changed on a list of pages.

A page goes through `fetching`, `readable` (with `extract` and `outline`), `compare` (with `noise`)
and `rotation`; `visit` joins those steps, `survey` runs them for every row, and `agent` makes a
turn of it.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agent import run

__all__ = ["run"]


def __getattr__(name: str) -> Any:
    # Worker processes import this package, and must not pay for gRPC and the database.
    if name == "run":
        from .agent import run

        return run
    raise AttributeError(name)
