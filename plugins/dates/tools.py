"""What a model can't know or tends to miscount: today's date, weekdays and spans."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from perdure import ToolError, tool


@tool(effect="read")
def current_time(timezone: str = "UTC") -> str:
    """The date, time and weekday now.

    Args:
        timezone: An IANA name, such as Europe/Paris.
    """
    try:
        now = datetime.now(ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ToolError(f"{timezone!r} is not a time zone; give an IANA name, such as Europe/Paris") from None
    return f"{now.isoformat(timespec='seconds')} ({now:%A})"


@tool(effect="read")
def add_days(start: date, days: int) -> str:
    """The date and weekday some days after another date, or before it if `days` is negative."""
    try:
        day = start + timedelta(days=days)
    except OverflowError:
        raise ToolError("That date is outside the years 1 to 9999") from None
    return f"{day.isoformat()} ({day:%A})"


@tool(effect="read")
def days_between(start: date, end: date) -> int:
    """How many days lie from one date to another; negative if the end comes first."""
    return (end - start).days
