"""A service's connection pool, and wake-ups through NOTIFY."""

import asyncio
import contextlib
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
import asyncpg.pool

from smallhours import settings

Row: TypeAlias = asyncpg.Record
if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[Row]
    Pool: TypeAlias = asyncpg.Pool[Row]
else:
    Connection, Pool = asyncpg.pool.PoolConnectionProxy, asyncpg.Pool
# Whatever can run a statement: the pool for a lone one, a connection inside a transaction.
Executor: TypeAlias = Connection | Pool

# The database is away or gave up on this attempt; the same work may succeed later.
TRANSIENT = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InternalClientError,
    # A newer replica has changed a table under a prepared statement.
    asyncpg.InvalidCachedStatementError,
)

_SESSION = {
    # A frozen replica must not keep its locks.
    "idle_in_transaction_session_timeout": "10s",
    # Tables are nearly empty at 08:59. A plan made then must still use its index at 09:00.
    "enable_seqscan": "off",
    "jit": "off",
}
_WAIT = 30.0
_SILENCE = 5.0
_PAYLOAD_LIMIT = 7900


def is_transient(error: BaseException) -> bool:
    # asyncpg reports both a closed connection and a bad argument as InterfaceError.
    closed = isinstance(error, asyncpg.InterfaceError) and not isinstance(error, ValueError)
    return closed or isinstance(error, TRANSIENT)


class Database:
    def __init__(self, schema: str, env: settings.Env) -> None:
        self.schema = schema
        url = settings.DATABASE_URL(env)
        self._pooler = settings.DATABASE_POOLER(env)
        self.listen_url = settings.DATABASE_LISTEN_URL(env) or ("" if self._pooler else url)
        self._listener: asyncpg.Connection[Row] | None = None
        self._pooled: weakref.WeakSet[asyncpg.Connection[Row]] = weakref.WeakSet()
        # Those that were open when the listener last went unanswered.
        self._suspects: list[asyncpg.Connection[Row]] = []
        self._waiters: dict[str, dict[str, set[asyncio.Event]]] = defaultdict(dict)
        self.pool: Pool = asyncpg.create_pool(
            url,
            min_size=0,
            max_size=settings.DATABASE_CONNECTIONS(env),
            max_inactive_connection_lifetime=0,
            max_queries=2**62,
            timeout=5,
            command_timeout=_WAIT,
            statement_cache_size=0 if self._pooler else 500,
            max_cached_statement_lifetime=0,
            init=self._prepare,
            reset=_keep_session,
            server_settings={"application_name": f"smallhours-{schema}"}
            | ({} if self._pooler else _SESSION),
        )

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """Never wait on a service or on the pool inside one: it ends after 10 idle seconds."""
        async with self.pool.acquire(timeout=_WAIT) as conn, conn.transaction():
            if self._pooler:
                await conn.execute(";".join(f"SET LOCAL {k} = '{v}'" for k, v in _SESSION.items()))
            yield conn

    async def notify(self, conn: Executor, topic: str, keys: Iterable[str] = ()) -> None:
        """At commit, wakes the topic's subscribers on every replica: those of `keys`, or all."""
        payload = "\n".join((topic, *keys))
        if len(payload.encode()) > _PAYLOAD_LIMIT:
            payload = topic
        await conn.execute("SELECT pg_notify($1, $2)", self.schema, payload)

    @contextlib.contextmanager
    def subscribe(self, topic: str, key: str = "") -> Iterator[asyncio.Event]:
        """An event that `notify` sets. With no key, any of the topic's notifications does.

        It only shortens a wait, and can be lost: always wait on it with `pause`, and poll.
        """
        woken, by_key = asyncio.Event(), self._waiters[topic]
        by_key.setdefault(key, set()).add(woken)
        try:
            yield woken
        finally:
            by_key[key].discard(woken)
            if not by_key[key]:
                del by_key[key]

    async def ping(self) -> None:
        """Raises unless the pool answers in time."""
        # A task of its own, since a cancelled query waits for the server to acknowledge that.
        query = asyncio.create_task(self.pool.execute("SELECT"))
        query.add_done_callback(lambda _: query.cancelled() or query.exception())
        try:
            await asyncio.wait_for(asyncio.shield(query), _SILENCE)
        finally:
            query.cancel()

    async def keep_listening(self) -> None:
        """Connects the listener, or checks that it is still there.

        If it goes silent and a new one is answered, the database has moved. The pool's connections
        are then as dead, and are dropped at once and not each after its own timeout. A pooler that
        is only busy is silent too, so this needs the listener's direct line.
        """
        try:
            if self._listener:
                await self._listener.execute("SELECT", timeout=_SILENCE)
                return
            self._listener = await asyncpg.connect(
                self.listen_url, timeout=_SILENCE, command_timeout=_SILENCE
            )
            await self._listener.add_listener(self.schema, self._notified)
        except BaseException as error:
            if self._listener and isinstance(error, TimeoutError):
                self._suspects = list(self._pooled)
            self._drop_listener()
            raise
        while self._suspects:
            self._suspects.pop().terminate()
        for topic in self._waiters:
            self._wake(topic)

    async def close(self) -> None:
        self._drop_listener()
        try:
            await asyncio.wait_for(self.pool.close(), 2)
        except Exception:
            self.pool.terminate()

    async def _prepare(self, conn: "asyncpg.Connection[Row]") -> None:
        self._pooled.add(conn)
        await _learn_array_types(conn)

    def _drop_listener(self) -> None:
        if self._listener:
            self._listener.terminate()
            self._listener = None

    def _notified(self, _connection: Any, _pid: int, _channel: str, payload: object) -> None:
        self._wake(*str(payload).split("\n"))

    def _wake(self, topic: str, *keys: str) -> None:
        by_key = self._waiters.get(topic, {})
        for key in ("", *keys) if keys else by_key:
            for woken in by_key.get(key, ()):
                woken.set()


async def pause(woken: asyncio.Event, seconds: float) -> None:
    """Waits for the event, at most that long, and clears it."""
    timer = asyncio.get_running_loop().call_later(seconds, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()
    woken.clear()


async def _learn_array_types(conn: "asyncpg.Connection[Row]") -> None:
    """asyncpg looks each up on first use, for 3 ms. Better now than in the first batch."""
    kinds = ("bool", "bytea", "int2", "int4", "int8", "jsonb", "tid", "timestamptz", "uuid")
    await conn.fetch("SELECT " + ", ".join(f"NULL::{kind}[]" for kind in kinds))


async def _keep_session(_connection: object) -> None:
    """Nothing leaves state on a session, so asyncpg's reset would be a wasted round trip."""


class Where:
    """Conditions with numbered arguments, so that each mix of filters gets a plan of its own."""

    def __init__(self) -> None:
        self.args: list[object] = []
        self._conditions: list[str] = []

    def arg(self, value: object) -> str:
        self.args.append(value)
        return f"${len(self.args)}"

    def add(self, condition: str, *values: object) -> None:
        """Each `{}` in the condition stands for one value."""
        self._conditions.append(condition.format(*map(self.arg, values)))

    def add_given(self, condition: str, value: object) -> None:
        """Adds the condition unless its value is empty."""
        if value:
            self.add(condition, value)

    def __str__(self) -> str:
        return " AND ".join(self._conditions) or "true"
