"""The `smallhours` command. A command's module is imported only when the command is used."""


def main() -> None:
    from smallhours.cli.app import run

    raise SystemExit(run())
