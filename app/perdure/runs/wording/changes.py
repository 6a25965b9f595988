"""Words the difference between two sets of arguments."""

from collections.abc import Iterator

from perdure.text import Json, dumps, same_json, shortened

_MOST_CHANGES = 6
_VALUE_CHARS = 80


def changes_text(before: Json, after: Json) -> str:
    """Such as `changed amount from 9000 to 900 and removed memo`. It is empty if nothing differs."""
    found = list(_changes("", before, after))
    more = len(found) - _MOST_CHANGES
    return listed([*found[:_MOST_CHANGES], f"made {more:,} more changes"] if more > 1 else found)


def undoes(old: Json, new: Json, before: Json, after: Json) -> bool:
    """Whether the edit from `before` to `after` puts back a value that the edit from `old` to `new` had changed."""
    for key in old | new:
        values = [each.get(key) for each in (old, new, before, after)]
        if all(isinstance(value, dict) for value in values):
            if undoes(old[key], new[key], before[key], after[key]):
                return True
        elif same_json(values[0], values[3]) and not any(same_json(values[0], other) for other in values[1:3]):
            return True
    return False


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _changes(path: str, before: Json, after: Json) -> Iterator[str]:
    for key in before | after:
        name, old, new = shortened(path + key, _VALUE_CHARS), before.get(key), after.get(key)
        if key not in after:
            yield f"removed {name}"
        elif key not in before:
            yield f"set {name} to {_value(new)}"
        elif isinstance(old, dict) and isinstance(new, dict):
            yield from _changes(f"{name}.", old, new)
        elif not same_json(old, new):
            # Two long values may differ only in the part that is cut off.
            yield f"changed {name}" + ("" if _value(old) == _value(new) else f" from {_value(old)} to {_value(new)}")


def _value(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)  # validation turns 9000 into 9000.0, which nobody typed
    return shortened(dumps(value), _VALUE_CHARS)
