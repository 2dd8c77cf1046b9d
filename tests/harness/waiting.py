import asyncio
import inspect
import time


async def until(condition, timeout=60):
    """Gives the first true value of `condition()`, which may be async."""
    deadline, wait = time.monotonic() + timeout, 0.01
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"still not true after {timeout} s: {condition}"
        await asyncio.sleep(wait)
        wait = min(wait * 1.5, 0.2)


async def until_blocked_by(holder, pool):
    """Waits until some statement is waiting for a lock of that connection's."""
    query = "SELECT count(*) FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))"
    await until(lambda: pool.fetchval(query, holder.get_server_pid()))
