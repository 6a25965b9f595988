"""Why a reply ended, in the engine's words, whatever kind of model gave it."""

from perdure.models.base import ModelError

# The provider broke off. litellm reports these as an ordinary "stop".
_BROKEN_OFF = {
    "abort",
    "error",
    "insufficient_system_resource",
    "malformed_function_call",
    "malformed_response",
    "network_error",
    "unexpected_tool_call",
}
_MEANINGS = {
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("sensitive", "safety", "refusal", "content_filtered", "guardrail_intervened"), "content_filter"),
    **dict.fromkeys(("end_turn", "eos", "eos_token", "stop_sequence", "tool_use"), "stop"),
}


def require_whole(model: str, reason: str | None) -> None:
    if reason and reason.lower() in _BROKEN_OFF:
        raise ModelError(f"model {model} gave no whole reply: it finished with {reason!r}", retryable=True)


def meaning(model: str, reason: object, has_calls: bool) -> str:
    """A `ModelReply.finish_reason`. Raises `ModelError` if the provider broke off."""
    require_whole(model, said := str(reason or "stop"))
    meant = _MEANINGS.get(said.lower(), said.lower())
    return "tool_calls" if meant == "stop" and has_calls else meant
