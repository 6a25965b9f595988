"""Holds surfaces against their snapshots, and records those that only add."""

from tests.compatibility.promises import breaks, changes, from_text, to_text

COMMAND = "python -m tests.compatibility"


def objection(file, surface):
    """Why the surface and its snapshot disagree, if they do."""
    recorded = _recorded(file)
    if broken := breaks(recorded, surface):
        return _listed(f"This would BREAK users of what {file.name} promises. Keep the old beside the new:", broken)
    if changed := changes(recorded, surface):
        return _listed(f"{file.name} lacks these additions. If they are meant for good, run `{COMMAND}`:", changed)
    return None


def record(surfaces):
    """`surfaces` is by file. If any of them is broken, none is written. Returns what to tell the user."""
    if broken := [file for file, surface in surfaces.items() if breaks(_recorded(file), surface)]:
        raise SystemExit("\n".join([*(objection(file, surfaces[file]) for file in broken), "Nothing was recorded."]))
    said = []
    for file, surface in surfaces.items():
        if changed := changes(_recorded(file), surface):
            file.write_text(to_text(surface), encoding="utf-8")
            said.append(f"{file.name}: recorded {len(changed)} of {len(surface)} entries")
    return "\n".join(said) or "The snapshots are up to date."


def _recorded(file):
    return from_text(file.read_text(encoding="utf-8")) if file.exists() else {}


def _listed(heading, lines):
    return "\n  ".join([heading, *lines])
