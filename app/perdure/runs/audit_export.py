"""Exports the audit trail as a file, in chunks."""

import csv
import io
import json
from collections.abc import AsyncIterator
from typing import Literal

from perdure.db.transaction import Reader
from perdure.runs.audit import AuditEntry, AuditFilter, batches
from perdure.runs.inbox import Order
from perdure.tenants.principal import Principal
from perdure.tenants.spreadsheets import BOM, as_text_cell
from perdure.text import dumps, printable

Format = Literal["jsonl", "csv"]
_LIFTED = ("summary", "arguments", "message")
_LAST = ("content", "outcome", "action")
_COLUMNS = (*(name for name in AuditEntry.model_fields if name not in _LAST), *_LIFTED, "content", "outcome", "story")


async def export(
    reader: Reader, who: Principal, only: AuditFilter, form: Format, order: Order = "oldest"
) -> AsyncIterator[bytes]:
    """Yield the entries. A refusal is raised before the first chunk."""
    heading = BOM + ",".join(_COLUMNS) + "\r\n" if form == "csv" else ""
    async for entries in batches(reader, who, only, order):
        yield (heading + (_as_csv(entries) if form == "csv" else _as_lines(entries))).encode()
        heading = ""


def _as_lines(entries: list[AuditEntry]) -> str:
    """The lines are ASCII, so that no reader takes a character such as U+2028 for the end of a line."""
    return "".join(json.dumps(entry.model_dump(mode="json"), separators=(",", ":")) + "\n" for entry in entries)


def _as_csv(entries: list[AuditEntry]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    for entry in entries:
        fields = entry.model_dump(mode="json") | {name: (entry.content or {}).get(name) for name in _LIFTED}
        fields |= {"outcome": entry.outcome.label, "story": entry.outcome.text}
        if entry.content and entry.content.get("status") == "rejected" and entry.outcome.code != "rejected":
            # A reader would take "It happened" or "No" for a rejection.
            fields["content"] = {name: value for name, value in entry.content.items() if name != "status"}
        writer.writerow(_cell(fields[name]) for name in _COLUMNS)
    return text.getvalue()


def _cell(value: object) -> str:
    if value is None:
        return ""
    return as_text_cell(printable(value) if isinstance(value, str) else _json_cell(value))


def _json_cell(value: object) -> str:
    text = dumps(value)
    return text if text.isprintable() else json.dumps(value, separators=(",", ":"))
