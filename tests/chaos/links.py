"""A loopback TCP proxy that can be made to misbehave."""

import asyncio
import contextlib
import random

from smallhours.stack.ports import free_port


class Link:
    def __init__(self, to_port, seed):
        self.port = free_port()
        self.lost_replies = 0
        self.to_port = to_port
        self._random = random.Random(seed)
        self._connections = {}
        self._silent = []
        self._flowing = asyncio.Event()
        self._mend()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        with self.cut():
            await asyncio.gather(*self._connections)

    @contextlib.contextmanager
    def cut(self):
        """Closes every connection, and each new one."""
        self._is_cut = True
        for ends in self._connections.values():
            _sever(ends)
        yield
        self._mend()

    @contextlib.contextmanager
    def stalled(self):
        """Nothing moves, and nobody is told. Afterwards it all arrives, late."""
        self._flowing.clear()
        yield
        self._mend()

    @contextlib.contextmanager
    def delayed(self, seconds):
        self._delay = seconds
        yield
        self._mend()

    @contextlib.contextmanager
    def losing(self, share, containing=b""):
        """Requests arrive and are carried out. This share of replies ends the connection."""
        self._loses = lambda reply: containing in reply and self._random.random() < share
        yield
        self._mend()

    def strand(self):
        """Open connections go silent for good, as after a failover. New ones work."""
        self._silent = list(self._connections.values())

    def _mend(self):
        self._is_cut, self._delay, self._loses = False, 0, lambda reply: False
        self._flowing.set()

    async def _connect(self, from_caller, to_caller):
        ends = self._connections[asyncio.current_task()] = [to_caller]
        try:
            if not self._is_cut:
                from_callee, to_callee = await asyncio.open_connection("127.0.0.1", self.to_port)
                ends.append(to_callee)
                await asyncio.gather(
                    self._carry(from_caller, to_callee, ends, replies=False),
                    self._carry(from_callee, to_caller, ends, replies=True),
                )
        except OSError:
            pass  # The callee is down, and the caller learns it from the close.
        finally:
            _sever(self._connections.pop(asyncio.current_task()))

    async def _carry(self, reader, writer, ends, *, replies):
        with contextlib.suppress(OSError):
            while data := await reader.read(2**20):
                if self._delay:
                    await asyncio.sleep(self._delay)
                await self._flowing.wait()
                if self._is_cut or writer.is_closing():
                    break
                if ends in self._silent:
                    continue
                if replies and self._loses(data):
                    self.lost_replies += 1
                    break
                writer.write(data)
        _sever(ends)


def _sever(ends):
    for writer in ends:
        writer.close()
