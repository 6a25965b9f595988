"""Keeps the developer's own keys and settings away from the tests."""

import os
import re
import tomllib
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PYPROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))

_PRIVATE = re.compile(
    r"""PERDURE_(?!TEST_).*
      | .*_(API_KEY|API_BASE|API_TOKEN|BASE_URL|AUTH_TOKEN)
      | (OPENAI|ANTHROPIC|AZURE|AWS|VERTEXAI|VERTEX|GEMINI|OLLAMA|DATABRICKS|WATSONX|LANGSMITH|LANGCHAIN|OTEL)_.*
      | GOOGLE_APPLICATION_CREDENTIALS | HF_TOKEN""",
    re.VERBOSE | re.IGNORECASE,
)


def private_variables():
    """The names of the variables that could point Perdure at a real provider, database or trace collector."""
    return [name for name in os.environ if _PRIVATE.fullmatch(name)]


def clean_environment():
    private = private_variables()
    return {name: value for name, value in os.environ.items() if name not in private}
