"""The demo's tour. All that it shows is read back from the services, and a failure ends it."""

import textwrap
from dataclasses import dataclass
from datetime import UTC, datetime

from smallhours import errors, sample
from smallhours.client import Client
from smallhours.runner.v1.agents_pb2 import Agent, RunLimits
from smallhours.runner.v1.runs_pb2 import RUN_STATE_SUCCEEDED, Run, RunState
from smallhours.scheduler.v1.schedule_pb2 import Firing, Schedule
from smallhours.stack.demo.tap import Tap
from smallhours.stack.errors import StackError
from smallhours.stack.first_use import balances
from smallhours.terminal import printable

PATIENCE = 60
REPORT = "reports/latest.md"


def say(text: str) -> None:
    print(printable(text), flush=True)


@dataclass(frozen=True)
class Tour:
    client: Client

    def reminder(self, tap: Tap) -> None:
        self._heading("A reminder fires with nobody there")
        schedule = self.client.book(agent_id="reminder", prompt="Stand-up in ten", when="in:2s")
        self._booked(schedule)
        firing = self.client.next_firing(schedule, PATIENCE)
        run = self._succeeded(firing)
        token, verified = tap.grants.get_nowait()
        claims = verified.claims
        self._show(
            "grant",
            f"user_id      {claims.user_id}\n"
            f"schedule_id  {claims.schedule_id}\n"
            f"run_id       {claims.run_id}\n"
            f"expire_time  {_clock(datetime.fromtimestamp(claims.expire_time, UTC))}\n"
            f"purchased_credits_only: {str(verified.purchased_credits_only).lower()}",
        )
        self._ran(run)
        self._show("afterwards", self._booking_with(token))

    def competitor_watch(self) -> None:
        self._heading("Competitor Watch, on a sample site whose watchlist has five faults")
        channel = self.client.create_channel(name="Competitors").channel.id
        with sample.serve() as site:
            self.client.put_file(channel_id=channel, path="watchlist.csv", content=site.watchlist)
            schedule = self.client.book(
                agent_id="competitor-watch",
                channel_id=channel,
                prompt=sample.PROMPT,
                when="0 9 * * mon",
            )
            self._booked(schedule)

            self._week(schedule, "Monday 1, triggered now: the first run takes snapshots.")

            planted = site.advance()
            self._week(schedule, "Monday 2: the site has changed.")
            report = self.client.get_file(channel_id=channel, path=REPORT).content.decode()
            self._show("report", f"{REPORT}\n\n{report.rstrip()}")
            if missed := [phrase for phrase in planted if phrase not in report.replace("\\", "")]:
                raise StackError(f"The report missed a change: {missed[0]}")

            site.advance()
            if not self._week(schedule, "Monday 3: only dates, hashes and the like moved.").quiet:
                raise StackError("Noise was reported as news.")

    def model_run(self, model: str) -> None:
        self._heading(f"A scheduled run of {model} spends purchased credit only")
        instructions = "Answer in one or two sentences."
        self.client.put_agent(
            agent=Agent(
                id="explainer", instructions=instructions, limits=RunLimits(output_tokens=1024)
            )
        )
        self._show("before", balances(self.client))
        prompt = "Why is the sky blue?"
        schedule = self.client.book(
            agent_id="explainer", prompt=prompt, when="in:1s", omit_history=True
        )
        self._booked(schedule)
        self._ran(self._succeeded(self.client.next_firing(schedule, PATIENCE)))
        self._show("after", balances(self.client))

    def _week(self, schedule: Schedule, story: str) -> Run:
        say(f"\n{story}")
        run = self._succeeded(self.client.trigger_schedule(id=schedule.id).firing)
        self._ran(run)
        return run

    def _booking_with(self, grant: str) -> str:
        try:
            self.client.with_key(grant).book(agent_id="reminder", prompt="Again", when="in:1h")
        except (errors.Unauthenticated, errors.PermissionDenied) as refusal:
            return f"booking with that grant is refused: {refusal.message}"
        raise StackError("A grant was able to book a schedule.")

    def _succeeded(self, firing: Firing) -> Run:
        run = self.client.wait(firing, PATIENCE)
        if run.state != RUN_STATE_SUCCEEDED:
            raise StackError(f"The run of {run.agent_id} ended as {_state(run)}: {run.detail}")
        return run

    def _booked(self, schedule: Schedule) -> None:
        self._show(
            "booked",
            f'{schedule.agent_id}, "{schedule.when}", as schedule {schedule.id}\n'
            f"{schedule.description}",
        )

    def _ran(self, run: Run) -> None:
        who = "unattended" if run.unattended else "attended"
        cost = f"${run.cost_micros / 1_000_000:.6f}" if run.cost_micros else "nothing"
        self._show("run", f"{run.id}: {_state(run)}, {who}, cost {cost}")
        messages = self.client.list_messages(channel_id=run.channel_id)
        posted = [message.text for message in messages if message.run_id == run.id]
        self._show("message", "\n".join(posted) or "none: there was nothing to report")

    def _heading(self, text: str) -> None:
        say(f"\n{text}\n{'-' * len(text)}")

    def _show(self, label: str, text: str) -> None:
        say(f"{label:<12}{textwrap.indent(text, ' ' * 12).lstrip()}")


def _state(run: Run) -> str:
    return RunState.Name(run.state).removeprefix("RUN_STATE_").lower()


def _clock(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"
