from cyclopts import App

app = App(name="smallhours")
for name in ("up", "down", "status", "env", "demo", "serve", "sweep", "migrate"):
    app.command(f"smallhours.cli.stack:{name}", name=name)
app.command("smallhours.cli.console:console", name="console")
app.command("smallhours.cli.mcp:mcp", name="mcp")


def run() -> int:
    app()
    return 0
