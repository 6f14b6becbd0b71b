"""Serving the page to this machine alone."""

import asyncio
import warnings
from collections.abc import Callable

from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.routing import HostMatches, Rule, RuleRouter

from beliefkit.errors import LostTrackWarning
from beliefkit.viz.explorer.page import Board, Page

_HOSTS = r"(127\.0\.0\.1|localhost)"  # Another site could point its own name at this address, and read the log.


def serve(board: Callable[[], Board], port: int, ready: Callable[[str], None]) -> None:
    """Serve a new board to each tab until interrupted, calling `ready` with the address. Port 0 takes any free one."""
    warnings.simplefilter("ignore", LostTrackWarning)  # The page's verdict says so.

    async def forever() -> None:
        try:
            sockets = bind_sockets(port, "127.0.0.1")
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"port {port}") from None
        taken = sockets[0].getsockname()[1]
        origins = [f"{host}:{taken}" for host in ("127.0.0.1", "localhost")]  # No other site's page may connect.
        application = BokehTornado({"/": lambda document: Page(board(), document)}, extra_websocket_origins=origins)
        http = HTTPServer(RuleRouter([Rule(HostMatches(_HOSTS), application)]))
        http.add_sockets(sockets)
        BaseServer(IOLoop.current(), application, http).start()
        ready(f"http://127.0.0.1:{taken}/")
        try:
            await asyncio.Event().wait()
        finally:
            http.stop()

    asyncio.run(forever())
