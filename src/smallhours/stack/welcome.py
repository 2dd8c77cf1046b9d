"""The calls that `up` suggests. Each is one line that works when pasted into a shell."""

import json
import shlex
from collections.abc import Mapping

from smallhours.stack.home import USER, Home, address_setting

REMINDER = {"schedule": {"agent_id": "reminder", "prompt": "Stand-up", "when": "in:2s"}}
TLS_FLAGS = {
    "SMALLHOURS_TLS_CA": "-cacert",
    "SMALLHOURS_TLS_CERT": "-cert",
    "SMALLHOURS_TLS_KEY": "-key",
}


def first_calls(home: Home, environ: Mapping[str, str]) -> str:
    own = home.own_client_settings()
    transport = ["-plaintext"]
    if environ.get("SMALLHOURS_TLS_CERT"):
        transport = [
            f"{flag}={environ[name]}" for name, flag in TLS_FLAGS.items() if name in environ
        ]
    # The shell reads the key from its file, which keeps it out of scrollback and history.
    key = f'"authorization: Bearer $(cat {shlex.quote(str(home.key_file))})"'
    user = shlex.quote(f"x-smallhours-user: {own[USER]}")
    grpcurl = f"grpcurl {shlex.join(transport)} -H {key} -H {user}"
    scheduler, runner = (shlex.quote(own[address_setting(s)]) for s in ("scheduler", "runner"))
    return (
        "Book a reminder:\n"
        f"  {grpcurl} -d {shlex.quote(json.dumps(REMINDER))} {scheduler} "
        "smallhours.scheduler.v1.SchedulerService/CreateSchedule\n"
        "Read it, two seconds later:\n"
        f"  {grpcurl} {runner} smallhours.runner.v1.ChannelService/ListMessages"
    )
