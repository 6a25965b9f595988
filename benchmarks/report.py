"""Figures, their targets, and the table that shows them."""

import statistics
from dataclasses import dataclass

HEADINGS = ("Measure", "Perdure", "Against", "Ratio", "Target", "Result")


@dataclass(frozen=True)
class Row:
    """A target bounds the ratio if there is something to compare with, and else the figure itself."""

    label: str
    samples: list[float]
    against: str = ""
    their_samples: list[float] | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def judged(self):
        ours = statistics.median(self.samples)
        if not self.their_samples:
            return ours
        theirs = statistics.median(self.their_samples)
        return ours / theirs if theirs else float("nan")

    @property
    def met(self):
        if self.at_least is not None:
            return self.judged >= self.at_least
        return None if self.at_most is None else self.judged <= self.at_most

    def cells(self, judging):
        theirs = f"{self.against}: {_spread(self.their_samples)}" if self.their_samples else ""
        target = ""
        if self.met is not None:
            target = f"at most {self.at_most:,g}" if self.at_least is None else f"at least {self.at_least:,g}"
            target += " times" if theirs else ""
        result = {True: "pass", False: "MISS", None: ""}[self.met if judging else None]
        return self.label, _spread(self.samples), theirs, f"{self.judged:.2f}" if theirs else "", target, result


def column(results, key):
    return [result[key] for result in results]


def table(rows, *, markdown, judging):
    lines = [HEADINGS, *(row.cells(judging) for row in rows)]
    if markdown:
        lines.insert(1, ("---",) * len(HEADINGS))
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _spread(samples):
    median, least, most = map(figure, (statistics.median(samples), min(samples), max(samples)))
    return median if least == most else f"{median} ({least} to {most})"


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
