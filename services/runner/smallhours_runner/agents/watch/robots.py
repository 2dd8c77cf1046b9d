"""Reads robots.txt. It stands apart from `fetching` so that the worker need not import aiohttp."""

from functools import lru_cache

from protego import Protego

_parse = lru_cache(maxsize=8)(Protego.parse)


def consult(robots_txt: str, url: str, robot: str) -> tuple[bool, float]:
    """Whether the robot may fetch the URL, and the seconds to leave between requests."""
    rules = _parse(robots_txt)
    return rules.can_fetch(url, robot), rules.crawl_delay(robot) or 0.0
