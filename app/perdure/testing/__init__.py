"""Test your agents with no provider and no waiting. The pytest fixtures are in `perdure.testing.fixtures`."""

from perdure.testing.clock import MovableClock
from perdure.testing.model import Call, RecordedRequest, ScriptedModel, call

__all__ = ["Call", "MovableClock", "RecordedRequest", "ScriptedModel", "call"]
