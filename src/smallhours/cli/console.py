"""The command that serves the Routines page."""

from typing import Annotated

from cyclopts import Parameter, validators


def console(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 7450,
    host: str = "127.0.0.1",
    url: str = "",
) -> None:
    """Serve the Routines page, and print a link that signs you in.

    Parameters
    ----------
    port
        The port to listen on. 0 takes a free one. Default: 7450.
    host
        The address to listen on. Any but loopback needs --url. Default: 127.0.0.1.
    url
        The address at which your TLS proxy serves the page, such as https://routines.example.com.
    """
    import asyncio
    import signal

    from smallhours.cli.session import environment
    from smallhours.console.server import serving

    async def serve() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(environment(), host, port, url) as page:
            print(f"The Routines page is at {page.url}")
            if page.link:
                print(f"\nThis link signs you in once, within an hour:\n\n  {page.link}")
            print("\nCtrl-C stops it.", flush=True)
            await stop.wait()

    asyncio.run(serve())
