import asyncio
import contextlib
import fcntl
import os
import pty
import struct
import sys
import termios

from tests.harness import until


class Terminal:
    """The real command on a pseudo-terminal of 80 columns."""

    def __init__(self, process, master):
        self.process, self._master, self._seen, self._read_to = process, master, b"", 0

    @property
    def screen(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._master, 65536):
                self._seen += data
        return self._seen.decode(errors="replace").replace("\r\n", "\n")

    async def expect(self, text):
        await until(lambda: text in self.screen[self._read_to :], timeout=30)
        self._read_to = self.screen.index(text, self._read_to) + len(text)

    def type(self, text):
        os.write(self._master, text.encode())


@contextlib.asynccontextmanager
async def terminal(*arguments):
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    os.set_blocking(master, False)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "smallhours", *arguments),
        env=os.environ | {"TERM": "dumb", "COLUMNS": "80"},
        stdin=slave,
        stdout=slave,
        stderr=slave,
    )
    try:
        yield Terminal(process, master)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        os.close(slave)
        os.close(master)
