"""What one replica of the runner holds for all of its runs."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import grpc

from smallhours.service.cipher import Cipher
from smallhours.service.db import Database
from smallhours.settings import Env


@dataclass(frozen=True)
class Runtime:
    env: Env
    db: Database
    # Over SMALLHOURS_CONNECTOR_KEYS, for every secret that the runner stores.
    cipher: Cipher
    # Behind the address guard: for URLs that users, pages or models choose.
    guarded_http: aiohttp.ClientSession
    scheduler: grpc.aio.Channel
    grants: grpc.aio.Channel
    # Model clients by name, which `agents.providers` builds.
    models: dict[str, Future[Any]] = field(default_factory=dict)
