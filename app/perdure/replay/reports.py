"""Words a replay's findings, for a terminal and as JUnit XML."""

import json
import re
from itertools import zip_longest
from xml.etree import ElementTree

from rich.cells import cell_len, chop_cells

from perdure.replay.records import Estimate, ReplayedRun, ReplayedTurn, ReplayReport
from perdure.text import printable, shortened, well_formed

_WHAT = {"calls": "the calls differ", "gates": "the gates differ", "output": "the output differs"}
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def estimate_text(estimate: Estimate) -> str:
    size = f"Runs: {estimate.runs:,}. Model turns: up to {estimate.turns:,}."
    tokens = f"Tokens: about {estimate.input_tokens:,} in and {estimate.output_tokens:,} out."
    unpriced = f", plus {', '.join(estimate.unpriced_models)}, whose price is not known"
    return f"{size} {tokens} Cost: about ${estimate.cost_usd:.4f}{unpriced if estimate.unpriced_models else ''}."


def finding(run: ReplayedRun) -> str:
    step = f" at step {run.step}" if run.step else ""
    within = f" in the sub-agent's run {run.sub_run_id}" if run.sub_run_id else ""
    return f"{run.verdict}{step}{within}: {run.error or _WHAT[run.difference or 'calls']}"


def side_by_side(run: ReplayedRun, width: int = 100) -> str:
    """Return the recorded turn on the left and the new one on the right, or nothing if the run did not change."""
    if not (run.recorded and run.replayed):
        return ""
    half = max((width - 5) // 2, 20)
    rows = [("RECORDED", "REPLAYED")]
    for section in (_answer_lines, _call_lines):  # each starts on one row, so that like stands beside like
        rows += zip_longest(_wrapped(section(run.recorded), half), _wrapped(section(run.replayed), half), fillvalue="")
    return "\n".join(f"  {old}{' ' * (half - cell_len(old))} | {new}".rstrip() for old, new in rows)


def _wrapped(texts: list[str], width: int) -> list[str]:
    lines = (printable(line).expandtabs(2) for text in texts for line in text.splitlines())
    return [part for line in lines for part in chop_cells(line, width) or [""]]


def _answer_lines(turn: ReplayedTurn) -> list[str]:
    answer = shortened(turn.text, 1000) if turn.parsed is None else _json(turn.parsed, 2)
    return [answer, f"-> not usable: {turn.problem}"] if turn.problem else [answer]


def _call_lines(turn: ReplayedTurn) -> list[str]:
    lines = []
    for call in sorted(turn.calls, key=lambda call: call.name):
        lines.append(f"calls {call.name}")
        if isinstance(call.arguments, dict):
            lines += [f"  {name}: {_json(value)}" for name, value in sorted(call.arguments.items())]
        else:
            lines.append(f"  {_json(call.arguments)}")
        if call.refused:
            lines.append(f"  -> refused ({call.refused})")
        elif call.gates == []:
            lines.append("  -> no gate")
        lines += [f"  -> gate {_json(gate) if gate else '(any approver)'}" for gate in call.gates or ()]
    return lines


def _json(value: object, indent: int | None = None) -> str:
    return shortened(json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=True), 2000)


def junit(report: ReplayReport) -> bytes:
    """Each run is a test case. A change is a failure."""
    compared = {run.run_id for run in report.runs}
    skipped = [run for run in report.skipped if run.run_id not in compared]
    counts = {
        "tests": str((len(report.runs) or 1) + len(skipped)),
        "failures": str(report.summary["changed"]),
        "errors": str(report.summary["error"] if report.runs else 1),
        "skipped": str(len(skipped)),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="perdure replay")
    for run in report.runs:
        case = ElementTree.SubElement(suite, "testcase", classname=_xml_text(run.agent), name=run.run_id)
        if run.verdict != "same":
            tag = "failure" if run.verdict == "changed" else "error"
            ElementTree.SubElement(case, tag, message=_xml_text(finding(run))).text = _xml_text(side_by_side(run))
    if not report.runs:  # a CI system that reads only this file must fail too
        case = ElementTree.SubElement(suite, "testcase", classname="perdure replay", name="runs to compare")
        ElementTree.SubElement(case, "error", message="No run was compared")
    for each in skipped:
        case = ElementTree.SubElement(suite, "testcase", classname=_xml_text(each.agent), name=each.run_id)
        ElementTree.SubElement(case, "skipped", message=each.reason)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document


def _xml_text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(well_formed(text)))
