"""`smallhours doctor`."""

import itertools
import textwrap
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from smallhours import errors
from smallhours.cli import output, session
from smallhours.cli.exits import REFUSED, Mistake
from smallhours.cli.session import PLAIN, Options
from smallhours.client import Client
from smallhours.client.connection import ADDRESSES, is_loopback
from smallhours.runner.v1.feed_pb2 import DELIVERY_STATE_FAILED
from smallhours.scheduler.v1 import schedule_pb2
from smallhours.settings import Env, SettingError
from smallhours.stack import first_use
from smallhours.stack.errors import StackError
from smallhours.stack.home import Home

_DAY = 86_400


@dataclass(frozen=True)
class Finding:
    text: str
    mend: str = ""  # empty when all is well


def doctor(*, options: Options = PLAIN) -> int:
    """Say what is wrong, and how to mend it. Exits with 1 if anything is."""
    findings: list[Finding] = []
    try:
        env = session.environment()
        with Client(user=options.user, env=env, timeout=5, retry_for=0, on_warning=str) as client:
            findings += _services(client, env)
            if not any(finding.mend for finding in findings):
                for check in (_key, _sweep, _schedules, _deliveries):
                    findings += check(client)
                findings += _model(client, env)
        findings.append(Finding(f"This terminal's time zone is {session.time_zone()}."))
    except errors.Unauthenticated as error:
        mend = "Unset SMALLHOURS_API_KEY to use the local stack's key, or set it to a live one."
        findings.append(Finding(f"The key is refused: {error}", mend))
    except errors.Error as error:
        findings.append(Finding(f"{error} ({error.reason})", "See the services' logs."))
    except (SettingError, StackError, Mistake) as error:
        findings.append(Finding(str(error), "Correct that, and run `smallhours doctor` again."))
    well = not any(finding.mend for finding in findings)
    if options.json:
        output.dump({"well": well, "findings": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            _print("PROBLEM" if finding.mend else "ok", finding.text)
            _print("", finding.mend and f"Mend: {finding.mend}")
    return 0 if well else REFUSED


def _print(mark: str, text: str) -> None:
    lines = textwrap.wrap(
        output.one_line(text, 1000), 70, break_long_words=False, break_on_hyphens=False
    )
    for number, line in enumerate(lines):
        output.say(f"{'' if number else mark:<8} {line}")


def _services(client: Client, env: Env) -> Iterator[Finding]:
    home = Home.find()
    own = home.own_client_settings()
    for service, setting in ADDRESSES.items():
        local = own[setting.name] == setting(env)
        logs = f"its log, {home.log(service)}" if local else "its log"
        try:
            if client.is_ready(service):
                yield Finding(f"The {service} service answers at {setting(env)}.")
            else:
                mend = f"Check that its database is up, and read {logs}."
                yield Finding(f"The {service} service at {setting(env)} is not ready.", mend)
        except (errors.Unavailable, errors.DeadlineExceeded) as error:
            far = (
                f"Check {setting.name} and the SMALLHOURS_TLS_ settings. A service beyond "
                "loopback that has no TLS needs SMALLHOURS_ALLOW_PLAINTEXT=on here too."
            )
            yield Finding(str(error), "Run `smallhours up`." if is_loopback(setting(env)) else far)


def _key(client: Client) -> Iterator[Finding]:
    reply = client.get_principal()
    principal = reply.principal
    acts = f", acting for {principal.user_id}" if principal.user_id else ", acting for no user"
    yield Finding(f"The {output.word(principal, 'role')} key is accepted{acts}.")
    if principal.user_disabled:
        yield Finding("That user is disabled.", f"smallhours users enable {principal.user_id}")
    if 0 < reply.expire_time.seconds < time.time() + 7 * _DAY:
        expiry = output.full_moment(reply.expire_time)
        yield Finding(f"The key expires on {expiry}.", "smallhours keys create")


def _sweep(client: Client) -> Iterator[Finding]:
    status = client.get_sweep_status()
    if status.sweeper_alive:
        yield Finding("A sweeper is alive.")
    else:
        mend = "Start the scheduler without SMALLHOURS_SWEEP=off, or run `smallhours sweep`."
        yield Finding("No sweeper is alive, so nothing fires.", mend)
    if 0 < status.oldest_handoff_time.seconds < time.time() - 30:
        since = output.full_moment(status.oldest_handoff_time)
        yield Finding(
            f"{status.handoff_backlog:,} firings have not reached the runner, since {since}.",
            "Read the scheduler's log. SERVER_INTERNAL_URL must lead to the runner, and the "
            "services must share WORKER_SHARED_SECRET and SMALLHOURS_MINT_SECRET.",
        )
    for hold in status.holds:
        mend = "smallhours firing release" + f" --agent {hold.agent_id}" * bool(hold.agent_id)
        yield Finding(f"Firing is on hold for {hold.agent_id or 'every agent'}. {hold.note}", mend)
    skew = time.time() - (client.preview_schedule(when="in:1h").times[0].seconds - 3600)
    if abs(skew) > 60:
        yield Finding(f"This clock is {skew:+,.0f} s from the database's.", "Run NTP on both.")


def _schedules(client: Client) -> Iterator[Finding]:
    user = client.get_principal().principal.user_id
    if not user:
        return
    active = list(client.list_schedules(page_size=1000, state=schedule_pb2.SCHEDULE_STATE_ACTIVE))
    off = client.list_schedules(page_size=1000, state=schedule_pb2.SCHEDULE_STATE_DISABLED)
    yield Finding(f"Schedules switched on: {len(active):,}.")
    for each in (*off, *active):
        show = f"`smallhours schedules show {output.short(each.id)}`"
        if each.state == schedule_pb2.SCHEDULE_STATE_DISABLED:
            mend = f"{show} has its firings. Remove the cause, then resume or delete it."
            yield Finding(f'"{each.name}" was switched off. {each.state_detail}', mend)
        elif each.failure_count:
            failing = f'"{each.name}" is failing: {each.failure_count} in a row.'
            yield Finding(failing, f"{show} says why.")
    agents = client.list_agents(page_size=1000)
    paid = {a.id for a in agents if a.price_micros or not (a.builtin or a.remote_url)}
    if any(each.agent_id in paid for each in active) and not client.get_balance().purchased_micros:
        problem = f"{user} has no purchased credit, the only kind that schedules spend."
        yield Finding(problem, "smallhours credits add 5")


def _model(client: Client, env: Env) -> Iterator[Finding]:
    home, runner = Home.find(), ADDRESSES["runner"]
    is_local = home.own_client_settings()[runner.name] == runner(env)
    if is_local and first_use.lost_its_model(home, client):
        yield Finding(first_use.NO_MODEL, first_use.MEND_MODEL)


def _deliveries(client: Client) -> Iterator[Finding]:
    failed = client.list_deliveries(state=DELIVERY_STATE_FAILED, page_size=1)
    for latest in itertools.islice(failed, 1):
        if latest.create_time.seconds > time.time() - 3 * _DAY:
            mend = "Check the receiver. `smallhours webhooks deliveries` lists the attempts."
            yield Finding(f"A webhook delivery was given up on. {latest.detail}", mend)
