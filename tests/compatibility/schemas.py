"""The surface of a JSON Schema, and of an OpenAPI document."""

import json

from tests.compatibility.promises import BELOW, LOWER_BOUNDS, UPPER_BOUNDS

_CONSTRAINTS = (*UPPER_BOUNDS, *LOWER_BOUNDS, "pattern", "format", "multipleOf")


class Schemas:
    """`verb` is `takes` for what a user sends, and `gives` for what comes back.

    With `named`, a definition is listed once under its name, which clients generated from the document have too.
    Otherwise its name is nobody's business, and it is listed at each place where it is used.
    """

    def __init__(self, definitions, *, named):
        self.surface = {}
        self._definitions, self._named = definitions, named

    def add(self, path, schema, verb, *facts):
        entry = self.surface.setdefault(path, set())
        entry.update(facts)
        schema = {} if schema is True else schema
        if verb == "takes":
            entry.update(f"{key} {_plain(schema[key])}" for key in _CONSTRAINTS if key in schema)
            if "default" in schema and not isinstance(schema["default"], dict):  # an object's are on its fields
                entry.add(f"default {_plain(schema['default'])}")
        if "$ref" in schema:
            self._refer(path, schema["$ref"].rpartition("/")[2], verb)
        elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
            for alternative in alternatives:
                self.add(path, alternative, verb)
        elif values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
            entry.update(f"{verb} {value!r}" for value in values)
        else:
            kinds = schema.get("type", "any")
            entry.update(f"{verb} {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
            self._add_parts(path, schema, verb)

    def _refer(self, path, name, verb):
        if not self._named:
            self.add(path, self._definitions[name], verb)
            return
        self.surface[path].add(f"{verb} {name}")
        if (own := f"{'request' if verb == 'takes' else 'response'} {name}") not in self.surface:
            self.add(own, self._definitions[name], verb)

    def _add_parts(self, path, schema, verb):
        needed = ["required" if verb == "takes" else "always"]
        for name, field in schema.get("properties", {}).items():
            self.add(f"{path}{BELOW}{name}", field, verb, *needed * (name in schema.get("required", ())))
        others = schema.get("additionalProperties")
        if others is False and verb == "takes":
            self.surface[path].add("closed")
        for part in (schema.get("items"), others, *schema.get("patternProperties", {}).values()):
            if isinstance(part, dict) and part:
                self.add(f"{path}{BELOW}*", part, verb)


def of_model(root, model):
    schema = model.model_json_schema()
    schemas = Schemas(schema.get("$defs", {}), named=False)
    schemas.add(root, schema, "takes")
    return schemas.surface


def of_openapi(document):
    schemas = Schemas(document.get("components", {}).get("schemas", {}), named=True)
    for url, operations in document["paths"].items():
        for method, operation in operations.items():
            _add_operation(schemas, f"{method.upper()} {url}", operation)
    return schemas.surface


def _add_operation(schemas, route, operation):
    keys = {f"needs {name}" for way in operation.get("security", ()) for name in way}
    schemas.surface[route] = {f"id {operation['operationId']}", *keys}
    for parameter in operation.get("parameters", ()):
        path = f"{route}{BELOW}{parameter['in']} {parameter['name']}"
        schemas.add(path, parameter["schema"], "takes", *["required"] * parameter.get("required", False))
    body = operation.get("requestBody", {})
    for media_type, content in body.get("content", {}).items():
        required = ["required"] * body.get("required", False)
        schemas.add(f"{route}{BELOW}body", content.get("schema", {}), "takes", f"as {media_type}", *required)
    for status, response in operation["responses"].items():
        # Most refusals have the same shape, which would take a line for each status of each route.
        path = f"{route}{BELOW}{'refusal' if status[0] in '45' else status}"
        facts = schemas.surface.setdefault(path, set())
        facts.update(f"header {name}" for name in response.get("headers", ()))
        facts.update([f"status {status}"] if status[0] in "45" else ())
        for media_type, content in response.get("content", {}).items():
            schemas.add(path, content.get("schema", {}), "gives", f"as {media_type}")


def _plain(value):
    """Versions of pydantic differ on whether a bound is 5 or 5.0."""
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value).replace('"', "'")
