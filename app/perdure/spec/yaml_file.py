"""Reads a YAML file that a person wrote, within limits, and says on which line it is wrong."""

import re
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import ReaderError

from perdure.spec.problems import InvalidConfig, Problem

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 100_000
MAX_CHARACTERS = 20_000_000
"""The last three count what aliases expand to."""

_TAG = "tag:yaml.org,2002:"
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,99})")
_EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]{1,2}")
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map", "merge")}


def read_yaml(path: Path) -> Any:
    """The file as JSON types. Raises `InvalidConfig`, whose messages never quote the file: it may hold secrets."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise _refusal(path, f"the file is larger than {MAX_BYTES:,} bytes")
        return yaml.load(content, _Loader)
    except FileNotFoundError:
        raise _refusal(path, "no such file") from None
    except OSError as error:
        raise _refusal(path, f"can't be read: {error.strerror}") from None
    except ReaderError as error:
        cause = "it has a control character" if error.encoding == "unicode" else "it is not UTF-8; save it as UTF-8"
        line = content.count(b"\n", 0, error.position) + 1
        raise _refusal(path, f"can't be read near line {line}: {cause}") from None
    except yaml.MarkedYAMLError as error:
        raise _refusal(path, _explain(error)) from None
    except (ValueError, KeyError):
        raise _refusal(path, "not valid YAML: a value doesn't fit its type, or an escape is out of range") from None


def parse_yaml(text: str) -> Any:
    """The same dialect and limits, for text that is not a file of its own. Raises `ValueError`, saying why."""
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    text = text.replace("\xa0", " ")
    try:
        return yaml.load(text.encode(), _Loader)
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error)) from None
    except (yaml.YAMLError, KeyError):
        raise ValueError("it has a control character, or a value that does not fit its type") from None


def _refusal(path: Path, message: str) -> InvalidConfig:
    return InvalidConfig([Problem("error", str(path), message)])


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem, mark, start = error.problem or "not valid YAML", error.problem_mark, error.context_mark
    if "'\\t'" in problem:
        problem = "YAML doesn't allow a tab here; use spaces"
    elif "'`'" in problem:
        problem = "a backquote can't start a value; remove the Markdown fence, or quote the value"
    elif mark and "\xa0" in "".join((mark.buffer or "").split("\n")[max(mark.line - 1, 0) : mark.line + 1]):
        problem = "there is a no-break space here or on the line above; replace it with a plain space"
    elif "undefined alias" in problem:
        problem = "this alias has no anchor; quote a value that starts with *"
    elif "mapping values are not allowed" in problem:
        problem += "; check the indentation, and quote a value that holds ': '"
    elif "but got '{'" in problem:
        problem += '; inside [ ] or { }, quote a variable, as in "${NAME}"'
    context = f" ({error.context} from line {start.line + 1})" if error.context and start else ""
    return f"line {mark.line + 1}, column {mark.column + 1}: {problem}{context}" if mark else problem


def _at(mark: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._sizes: dict[yaml.Node, tuple[int, int, int]] = {}  # height, values and characters, once expanded

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """YAML 1.1 reads 12:30 as 750, 0123 as 83, 2024-02-01 as a date and 1e-3 as text. Nobody means that."""
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if _EXPONENT.fullmatch(value):
            return _TAG + "float"
        misread = (tag == _TAG + "int" and not _INTEGER.fullmatch(value)) or (tag == _TAG + "float" and ":" in value)
        return _TAG + "str" if misread or tag not in _PLAIN_TAGS else tag

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _at(event.start_mark, f"nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if not isinstance(event, yaml.AliasEvent):
            self._admit(node)
        elif node not in self._sizes:
            raise _at(event.start_mark, "an alias may not be used inside its own anchor")
        return node

    def _admit(self, node: yaml.Node) -> None:
        if node.tag not in _PLAIN_TAGS:
            raise _at(node.start_mark, "tags are not supported; quote a value that starts with !")
        if isinstance(node, yaml.ScalarNode):
            # JSON, which is YAML too, writes an emoji as two escapes.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self._sizes[node] = (1, 1, len(node.value))
            return
        children = self._keys_and_values(node) if isinstance(node, yaml.MappingNode) else node.value
        heights, values, characters = zip((0, 1, 0), *(self._sizes[child] for child in children), strict=True)
        self._sizes[node] = size = (max(heights) + 1, sum(values), sum(characters))
        if size[0] > MAX_DEPTH:
            raise _at(node.start_mark, f"nested more than {MAX_DEPTH} deep")
        if size[1] > MAX_VALUES or size[2] > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise _at(node.start_mark, f"with its aliases expanded, this is more than {limits}")

    @staticmethod
    def _keys_and_values(node: yaml.MappingNode) -> list[yaml.Node]:
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _at(key.start_mark, "a key must be text; quote a value that starts with {")
            if key.tag == _TAG + "merge":
                continue
            if key.value in lines:
                raise _at(key.start_mark, f"the key {key.value!r} is a duplicate of the one on line {lines[key.value]}")
            lines[key.value] = key.start_mark.line + 1
            key.tag = _TAG + "str"  # `on`, `no` and `404` are names
            if key.value == "version" and value.tag == _TAG + "float":
                value.tag = _TAG + "str"  # 1.10 is not 1.1
        return [child for pair in node.value for child in pair]
