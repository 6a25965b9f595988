"""`perdure replay`."""

import contextlib
import shutil
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal
from perdure.cli.caller import Caller
from perdure.cli.command import FAILED, command
from perdure.cli.options import DEFAULT_CONFIG, ConfigFile, OfAgent
from perdure.errors import InvalidRequest

if TYPE_CHECKING:
    from perdure.replay.records import ReplayedRun, ReplayReport


def register(app: typer.Typer) -> None:
    app.command()(replay)


@command
async def replay(
    config: ConfigFile = DEFAULT_CONFIG,
    agent: OfAgent = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only runs that began at or after this.")] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="The newest N runs; by default 100, or all of --cases.")
    ] = None,
    run: Annotated[list[str] | None, typer.Option(metavar="ID", help="Exactly this run. Repeat it for more.")] = None,
    variant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this variant, or `base`; by default, each run's own.")
    ] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="Stop before spending more than this.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would cost.")] = False,
    concurrency: Annotated[int, typer.Option(metavar="N", help="How many runs to replay at once.")] = 4,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the verdicts as JUnit XML.")] = None,
    export: Annotated[Path | None, typer.Option(metavar="FILE", help="Only save the runs as a file of cases.")] = None,
    cases: Annotated[Path | None, typer.Option(metavar="FILE", help="Replay this file; no database is needed.")] = None,
    *,
    caller: Caller,
) -> int:
    """Try the config's prompts, models and policy against recorded runs. No tool runs, and nothing is stored."""
    from perdure.cli.inputs import time_of
    from perdure.replay import records, reports, service
    from perdure.requests import checked
    from perdure.spec.loader import load_config
    from perdure.tools.assembly import open_catalog

    if limit is None:
        limit = records.MAX_RUNS if cases else records.DEFAULT_LIMIT
    selection = checked(records.Selection, agent=agent, since=time_of(since, "--since"), limit=limit, run_ids=run or [])
    options = checked(records.ReplayOptions, variant=variant, max_cost=max_cost, concurrency=concurrency)
    about = ("run", run[0]) if run else None
    if export:
        if cases or junit or variant or dry_run:
            raise InvalidRequest("--export only saves runs, so it takes no --cases, --junit, --variant or --dry-run")
        async with caller.connected(about) as (database, who):
            saved = await service.export_cases(database, who, selection, export)
        said = f"Runs saved in {export}: {len(saved):,}. The file holds their conversations, so keep it private."
        terminal.show_result({"file": str(export), "runs": saved}, caller.as_json, said)
        return 0
    loaded = load_config(config)
    async with contextlib.AsyncExitStack() as stack:
        source: service.Source
        if cases:
            source = cases
        else:
            source = await stack.enter_async_context(caller.connected(about))
        catalog = await stack.enter_async_context(open_catalog(loaded))
        opened = await stack.enter_async_context(service.open_replay(source, loaded, catalog, selection, options))
        estimate = await opened.estimate()
        if dry_run:
            terminal.show_result(estimate, caller.as_json, reports.estimate_text(estimate))
            return 0
        if junit:
            _write(junit, b"")  # a wrong path shows before any money is spent
        terminal.note(reports.estimate_text(estimate))
        report = await opened.run(estimate, _show_run)
    if junit:
        _write(junit, reports.junit(report))
    _show_report(report, caller.as_json)
    return 0 if report.passed else FAILED


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InvalidRequest(f"{path} can't be written: {error.strerror}") from None


def _show_run(run: "ReplayedRun") -> None:
    from perdure.replay import reports

    if run.verdict != "same":
        terminal.say(f"\n{run.run_id} ({run.agent}) {reports.finding(run)}", "red" if run.error else "yellow")
    if sides := reports.side_by_side(run, shutil.get_terminal_size((100, 24)).columns):
        terminal.say(sides)


def _show_report(report: "ReplayReport", as_json: bool) -> None:
    for (agent, reason), count in Counter((run.agent, run.reason) for run in report.skipped).items():
        terminal.note(f"Skipped {count:,} of {agent}'s runs: {reason}.")
    if not report.runs:
        terminal.note("No run was compared, so the replay fails. Check --tenant and the filters.", "red")
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in report.summary.items())
    unpriced = f", plus {report.unpriced_calls:,} calls of unknown price" if report.unpriced_calls else ""
    terminal.show_result(report, as_json, f"\n{counts}. It cost ${report.cost_usd:.4f}{unpriced}.")
