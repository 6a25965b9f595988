"""What litellm knows of providers and models, read from its data files, since importing it takes seconds."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from pydantic_core import from_json

from perdure.models import prices
from perdure.text import Json

_KEPT = re.compile(
    r"alias_of|litellm_provider|mode|max_input_tokens|supports_(response_schema|prompt_caching)|(tiered|off_peak)_pricing"
    r"|(input|output)_cost_per_(token|image|pixel|(image|audio|video|reasoning)_token)"
    r"|((input|output)_cost_per_token|cache_(read|creation)_input_token_cost)(_above_\d+k_tokens)?"
)
# Chat routes that litellm's table of endpoints leaves out.
_UNLISTED = {"aiohttp_openai", "databricks_agent", "nano-gpt", "sagemaker_nova", "vertex_ai_beta"}


@dataclass(frozen=True, slots=True)
class Listing:
    name: str
    provider: str | None
    facts: Json
    """Empty for a model that is not listed."""

    @property
    def priced(self) -> bool:
        return any("_cost_per_" in fact or fact == "tiered_pricing" for fact in self.facts)

    def cost(
        self,
        tokens_in: int,
        tokens_out: int,
        cache_read: int = 0,
        cache_write: int = 0,
        reasoning: int = 0,
        at: datetime | None = None,
    ) -> float | None:
        """`tokens_in` includes the cached tokens, and `tokens_out` the reasoning. None if there is no price.

        Off-peak prices apply only if the time is given.
        """
        rates: dict[str, float] = prices.rates(self.facts, tokens_in, at)
        if "input_cost_per_token" not in rates:
            return None
        plain, output = rates["input_cost_per_token"], rates.get("output_cost_per_token", 0)
        return float(
            max(0, tokens_in - cache_read - cache_write) * plain
            + cache_read * rates.get("cache_read_input_token_cost", plain)
            + cache_write * rates.get("cache_creation_input_token_cost", plain)
            + max(0, tokens_out - reasoning) * output
            + reasoning * rates.get("output_cost_per_reasoning_token", output)
        )

    @property
    def context_window(self) -> int | None:
        window = self.facts.get("max_input_tokens")
        return int(window) if isinstance(window, int | float) and window > 0 else None


def _read(name: str) -> Json:
    package = find_spec("litellm")
    assert package and package.origin
    content: Json = from_json(Path(package.origin).with_name(name).read_bytes())
    return content


@cache
def providers() -> frozenset[str]:
    return frozenset(_read("provider_endpoints_support_backup.json")["providers"]) | _UNLISTED


@cache
def _models() -> dict[str, Json]:
    return _read("model_prices_and_context_window_backup.json")


@lru_cache(maxsize=4096)
def _entry(name: str) -> tuple[str, Json]:
    name = _models().get(name, {}).get("alias_of", name)
    return name, {key: fact for key, fact in _models().get(name, {}).items() if _KEPT.fullmatch(key)}


def provider_of(model: str) -> str | None:
    """Who serves a model named with no provider, such as `gpt-4o`."""
    listed: str | None = _entry(model)[1].get("litellm_provider")
    # The list divides some providers up, as in `vertex_ai-language-models` and `bedrock_converse`.
    return listed and re.sub(r"^(vertex_ai|bedrock)(-.*|_converse)$", r"\1", listed)


def find(provider: str | None, model: str) -> Listing:
    """With no provider, as behind a gateway, a model is taken for the listed one of the same name."""
    if provider:
        name, facts = _entry(f"{provider}/{model}")
        if facts or provider_of(model) != provider:
            return Listing(name, provider, facts)
    name, facts = _entry(model)
    return Listing(name, provider_of(model), facts)
