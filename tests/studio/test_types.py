"""The type check of `make lint` fails when the API changes under Studio."""

import json
import subprocess

import pytest

from tests.compatibility import openapi
from tests.support.environment import REPOSITORY
from tests.support.programs import require_program


@pytest.mark.slow
def test_a_renamed_field_parameter_or_route_fails_the_check(tmp_path):
    document = openapi.document()
    schemas, paths = document["components"]["schemas"], document["paths"]
    for schema, field in [("Memory", "text"), ("Key", "revoked_at"), ("FactRequest", "app_id")]:
        schemas[schema]["properties"]["renamed"] = schemas[schema]["properties"].pop(field)
    next(each for each in paths["/v1/usage"]["get"]["parameters"] if each["name"] == "format")["name"] = "renamed"
    paths["/v1/renamed"] = paths.pop("/v1/signin/links")
    (tmp_path / "openapi.json").write_text(json.dumps(document))

    command = [require_program("node"), REPOSITORY / "scripts/check-studio.mjs", tmp_path / "openapi.json"]
    checked = subprocess.run(command, capture_output=True, text=True, check=False)
    assert checked.returncode == 1
    for name in ("'text'", "'revoked_at'", "'app_id'", "'format'", '"signin/links"'):
        assert name in checked.stdout
