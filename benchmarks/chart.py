"""The comparisons with peers, as one picture."""

import statistics
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from benchmarks.report import figure

PANELS = {
    "R: runs/s, each at its best": "Runs a second, remote model (more is better)",
    "R: p50 ms, one at a time": "One run alone, median ms (less is better)",
    "R, streamed: runs/s, each at its best": "Runs a second, streamed (more is better)",
    "R with an approval: runs/s, each at its best": "Runs a second, one approval each (more is better)",
}
"""By the label of the rows that each one draws."""
_WIDTH, _HEIGHT, _LINE = 420, 130, 26
_NAMES, _LONGEST_BAR = 100, 250
_OURS, _THEIRS, _INK = "#2563eb", "#a8b0bc", "#1f2937"


def svg(rows):
    """A bar is a median, and its line runs from the least of the passes to the most."""
    panels = {title: bars for label, title in PANELS.items() if (bars := _bars(rows, label))}
    width, height = 2 * _WIDTH, (len(panels) + 1) // 2 * _HEIGHT
    style = f"font: 14px system-ui, sans-serif; fill: {_INK}"
    picture = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", style=style)
    _add(picture, "rect", width=width, height=height, fill="white")
    for place, (title, bars) in enumerate(panels.items()):
        panel = _add(picture, "g", transform=f"translate({place % 2 * _WIDTH + 16} {place // 2 * _HEIGHT + 26})")
        _add(panel, "text", title, style="font-weight: 600")
        scale = _LONGEST_BAR / max(map(max, bars.values()))
        for line, (name, samples) in enumerate(bars.items(), 1):
            y, median = line * _LINE, statistics.median(samples)
            least, most = (round(_NAMES + scale * bound(samples), 1) for bound in (min, max))
            colour = _OURS if line == 1 else _THEIRS
            _add(panel, "text", name, y=y)
            _add(panel, "rect", x=_NAMES, y=y - 14, width=round(scale * median, 1), height=18, fill=colour)
            _add(panel, "line", x1=least, x2=most, y1=y - 5, y2=y - 5, stroke=_INK)
            _add(panel, "text", figure(median), x=most + 6, y=y)
    indent(picture)
    return tostring(picture, encoding="unicode") + "\n"


def _bars(rows, label):
    compared = [row for row in rows if row.label == label and row.their_samples]
    return compared and {"Perdure": compared[0].samples} | {row.against: row.their_samples for row in compared}


def _add(parent, tag, text=None, **attributes):
    element = SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
    element.text = text
    return element
