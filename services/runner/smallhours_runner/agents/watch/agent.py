"""One turn of Competitor Watch.

It writes nothing itself. The snapshots, the notes given, the report and the message all leave in
one `Result`, so a run that dies has changed nothing and the next one finds the same news.
"""

import asyncio
import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

from smallhours.service.loops import patiently
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER
from smallhours_runner.agents import oneshot
from smallhours_runner.channels import files, memory
from smallhours_runner.tools.toolbox import ask_leave
from smallhours_runner.turn import MemoryChange, Result, Turn, failure

from . import advice, report, summary, watchlist, worker
from .report import Findings, Item
from .survey import survey

WATCHLIST = "watchlist.csv"

_DIARY = "diary"
# Shares of the run's time limit, which leave room to commit what was found.
_FETCH_SHARE = 0.7
_MODEL_SHARE = 0.2


@dataclass
class _Diary:
    """What is remembered of the watch as a whole."""

    faults_said: list[str] = field(default_factory=list)
    day: str = ""
    reports_that_day: int = 0
    failing: bool = False

    def next_path(self, now: datetime) -> str:
        today = f"{now:%Y-%m-%d}"
        self.reports_that_day = self.reports_that_day + 1 if today == self.day else 1
        self.day = today
        return f"reports/{today}{f'-{self.reports_that_day}' * (self.reports_that_day > 1)}.md"


async def run(turn: Turn) -> Result:
    job, pool = turn.job, turn.runtime.db.pool
    await ask_leave(turn, f"Fetch the pages in {WATCHLIST} and write a report.")
    content = await patiently(lambda: files.read(pool, job.channel_id, WATCHLIST))
    if content is None:
        detail = f"This channel has no {WATCHLIST}. Upload one that lists a URL on each line."
        return failure("NO_WATCHLIST", detail, CAUSE_OWNER)
    if len(content) > watchlist.MAX_BYTES:
        detail = f"{WATCHLIST} is larger than {watchlist.MAX_BYTES:,} bytes."
        return failure("WATCHLIST_TOO_LARGE", detail, CAUSE_OWNER)
    rows, faults = await worker.call(watchlist.parse, content)
    faults |= await worker.call(advice.on_delivery, [job.prompt, *(row.brief for row in rows)])
    version, known = await patiently(lambda: memory.load(pool, job.channel_id, job.agent_id))
    diary = _Diary(**json.loads(known.get(_DIARY, b"{}")))
    limit = turn.agent.limits.time.ToSeconds()
    seconds = min(limit, job.time_limit_seconds or limit)

    outcomes = await survey(turn.runtime.guarded_http, rows, known, seconds * _FETCH_SHARE)
    said = set(diary.faults_said)
    findings = Findings(outcomes, [note for key, note in faults.items() if key not in said])
    picks, aside = await _ask_model(turn, findings, seconds * _MODEL_SHARE)

    now = datetime.now(ZoneInfo(job.time_zone or "UTC"))
    text = (await asyncio.to_thread(report.report, findings, now, picks, aside)).encode()
    result = Result(quiet=True, files={report.LATEST: text})
    if findings.has_news:
        path = diary.next_path(now)
        message = await asyncio.to_thread(report.message, findings, path, picks)
        result = Result(message=message, files={report.LATEST: text, path: text})
    was_failing, diary.failing = diary.failing, all(o.status == "unreadable" for o in outcomes)
    if diary.failing:
        # The scheduler announces the first failure of a streak, with this detail.
        is_announced = job.unattended and not was_failing and not findings.notes
        result = failure("NO_PAGE_READ", report.why_failed(findings), CAUSE_OWNER)._replace(
            files=result.files, message="" if is_announced else result.message
        )

    diary.faults_said = list(faults)
    kept = {o.row.key: o.memory for o in outcomes} | {_DIARY: json.dumps(asdict(diary)).encode()}
    # A list with no usable row is a slip, and no reason to forget every baseline.
    values: dict[str, bytes | None] = dict.fromkeys(known.keys() - kept.keys()) if rows else {}
    values |= {key: value for key, value in kept.items() if value != known.get(key)}
    return result._replace(memory=MemoryChange(version, values))


async def _ask_model(turn: Turn, findings: Findings, seconds: float) -> tuple[list[Item], str]:
    """The model's picks, or why there are none. With no change it is not asked."""
    if not any(o.changes for o in findings.outcomes) or not oneshot.is_available(turn):
        return [], ""
    items = await asyncio.to_thread(lambda: findings.items)
    try:
        async with asyncio.timeout(seconds):
            answer = await oneshot.ask(
                turn, summary.INSTRUCTIONS, summary.question(turn.job.prompt, items)
            )
    except oneshot.NoAnswer as error:
        return [], f"There is no model summary. {error}"
    except TimeoutError:
        return [], "There is no model summary. The model took too long."
    picks = summary.picks(items, answer)
    return picks, "" if picks else "There is no model summary. The model's answer named no change."
