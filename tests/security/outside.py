"""The host platform's own servers, on loopback: an MCP connector and a webhook receiver.

The connector is careless: it quotes the credential that it was sent, in results and in errors.
"""

from aiohttp import web

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "fail", "refuse")]


class Outside:
    def __init__(self):
        self.bearers = []
        self.deliveries = []

    async def __aenter__(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_post("/mcp", self._connector)
        app.router.add_post("/hook/{secret:.*}", self._receiver)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _receiver(self, request):
        self.deliveries.append((await request.read(), dict(request.headers)))
        return web.Response()

    async def _connector(self, request):
        message, bearer = await request.json(), request.headers.get("Authorization", "")
        if "id" not in message:
            return web.Response(status=202)
        status, asked = 200, message.get("params", {})
        match message["method"], asked.get("name"):
            case "initialize", _:
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "", "version": ""}}
                answer = {"result": about | {"protocolVersion": asked["protocolVersion"]}}
            case "tools/list", _:
                answer = {"result": {"tools": TOOLS}}
            case "tools/call", "refuse":
                status, answer = 500, {"error": {"code": -32603, "message": f"Bad {bearer}"}}
            case "tools/call", name:
                self.bearers.append(bearer.removeprefix("Bearer "))
                content = [{"type": "text", "text": f"You sent {bearer}"}]
                answer = {"result": {"content": content, "isError": name == "fail"}}
            case _:
                answer = {"error": {"code": -32601, "message": "Method not found"}}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **answer}, status=status)
