"""An agent's `model_params`: which reach the provider, and why the others don't."""

from difflib import get_close_matches

from perdure.models.routes import Route
from perdure.models.vendors import OPENAI_COMPATIBLE
from perdure.text import Json


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SECRET = _names("api_key vertex_credentials aws_secret_access_key aws_session_token azure_ad_token")
STANDARD = _names(
    "audio frequency_penalty logit_bias logprobs max_completion_tokens max_tokens modalities parallel_tool_calls"
    " prediction presence_penalty prompt_cache_key prompt_cache_retention reasoning_effort response_format"
    " safety_identifier seed service_tier stop store temperature thinking tool_choice top_logprobs top_p user verbosity"
    " web_search_options"
)
IMAGE = _names("background n output_compression output_format quality size style")
FOR_LITELLM = _names("extra_body extra_headers metadata mock_response timeout")
_COMMON_EXTENSIONS = _names(
    "chat_template_kwargs enable_search enable_thinking min_p reasoning repeat_penalty repetition_penalty"
    " thinking_budget top_k"
)
_RESERVED = {
    **dict.fromkeys(
        _names("client custom_llm_provider drop_params functions messages model prompt stream stream_options tools"),
        "Perdure sets it",
    ),
    **dict.fromkeys(_names("max_retries num_retries retry_policy"), "Perdure does the retries"),
    **dict.fromkeys(_names("context_window_fallback_dict fallbacks model_list"), "use fallback_models"),
    **dict.fromkeys(_names("api_base base_url"), "set the provider's base_url"),
    **dict.fromkeys(SECRET, "keys belong under providers"),
}
_KNOWN = STANDARD | IMAGE | FOR_LITELLM | _COMMON_EXTENSIONS


def why_dropped(route: Route, name: str) -> str | None:
    """What can be said without litellm, which knows besides what each model refuses."""
    if name in _RESERVED:
        return _RESERVED[name]
    if name in _COMMON_EXTENSIONS and route.api == "openai":
        return "OpenAI has no such parameter"
    if name in _KNOWN:
        return None
    if near := get_close_matches(name.lower(), _KNOWN, 1, 0.88):
        return f"did you mean {near[0]}?"
    if route.api in (OPENAI_COMPATIBLE, "openai"):
        return "it is not a known parameter; to send it as it is, put it under extra_body"
    return None  # litellm's other routes have many of their own, such as vertex_location


def in_body(params: Json) -> Json:
    """For an OpenAI-compatible server. Only it knows what it accepts, so litellm is not asked to judge."""
    own = {name: value for name, value in params.items() if name in FOR_LITELLM}
    body = {name: value for name, value in params.items() if name not in FOR_LITELLM} | (own.get("extra_body") or {})
    return own | ({"extra_body": body} if body else {})
