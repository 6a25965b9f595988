"""Which of a model's listed prices apply to one call."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from perdure.text import Json


def rates(facts: Json, tokens_in: int, at: datetime | None) -> Json:
    """Dollars a token, under litellm's names. They can depend on the prompt's length and on the time of day."""
    found = dict(facts)
    if tiers := sorted((tier for tier in facts.get("tiered_pricing", ()) if "range" in tier), key=lambda t: t["range"]):
        found |= next((tier for tier in tiers if tokens_in <= tier["range"][1]), tiers[-1])
    above = [name.partition("_above_") for name in facts if name.endswith("k_tokens")]
    for size, name in sorted((int(size.removesuffix("k_tokens")), name) for name, _, size in above):
        if tokens_in > 1000 * size:
            found[name] = facts[f"{name}_above_{size}k_tokens"]
    if at and (off_peak := facts.get("off_peak_pricing")) and _is_off_peak(off_peak, at):
        found |= off_peak
    return found


def _is_off_peak(pricing: Json, at: datetime) -> bool:
    weekday = at.astimezone(ZoneInfo(pricing.get("weekday_timezone", "UTC"))).isoweekday()
    time = f"{at.astimezone(UTC):%H:%M}"
    for window in (pricing, *pricing.get("windows", ())):
        hours = window.get("hours_utc", [])
        for span in [hours] if isinstance(hours, str) else hours:
            start, _, end = span.partition("-")
            is_within = start <= time < end if start < end else not end <= time < start
            if is_within and weekday in window.get("weekdays", [weekday]):
                return True
    return False
