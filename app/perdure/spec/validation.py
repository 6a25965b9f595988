"""Pydantic's errors in a config author's terms: the place, the cause, and never the value."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from perdure.spec.problems import InvalidConfig, Problem, place, suggestion

M = TypeVar("M", bound=BaseModel)

_MAX_PROBLEMS = 200
_MAYBE_A_VALUE = re.compile(r"(?<=[:=]).+|(?<=^.{4})(?=.*\d).{16,}", re.DOTALL)
_WORDING = {
    "missing": "is required",
    "tuple_type": "should be a list",
    "list_type": "should be a list",
    "dict_type": "should be a mapping of keys to values",
    "model_type": "should be a mapping of keys to values",
    "string_type": "should be text; put it in quotes",
    "too_short": "should not be empty",
    "string_too_short": "should not be empty",
}


def validated(model: type[M], data: object, at: str = "") -> M:
    """Raises `InvalidConfig` with every problem, each at its place under `at`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidConfig(_problems(model, error, at)) from None


def _problems(model: type[BaseModel], error: ValidationError, at: str) -> list[Problem]:
    problems = []
    errors = error.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS]
    parents = {fault["loc"][:end] for fault in errors for end in range(len(fault["loc"]))}
    for fault in errors:
        location = fault["loc"]
        if fault["type"] == "too_short" and location in parents:
            continue  # it is only short of valid items, which have their own problems
        if fault["type"] == "extra_forbidden":
            # `{api_key:sk-1}`, without a space, is one key, and so is a secret pasted where a key belongs.
            key = _MAYBE_A_VALUE.sub("…", str(location[-1])[:100])
            location = (*location[:-1], key)
            message = f"unknown key {key!r}{suggestion(key, _keys_at(model, location[:-1]))}"
        else:
            message = _WORDING.get(fault["type"]) or fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        parts = [part for part in location if part != "[key]"]
        problems.append(Problem("error", place([at, *parts] if at else parts), message))
    return problems


def _keys_at(hint: Any, location: tuple[str | int, ...]) -> list[str]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None:
        if not (isinstance(hint, type) and issubclass(hint, BaseModel)):
            return []
        if not location:
            return list(hint.model_fields)
        field = hint.model_fields.get(str(location[0]))
        return _keys_at(field.annotation, location[1:]) if field else []
    if origin is Annotated:
        return _keys_at(arguments[0], location)
    if origin in (dict, Mapping):
        return _keys_at(arguments[1], location[1:])
    if origin in (tuple, list):
        return _keys_at(arguments[0], location[1:])
    return [key for choice in arguments for key in _keys_at(choice, location)]
