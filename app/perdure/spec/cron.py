"""Cron expressions and time zones: which are valid, and the times that they name."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from perdure.spec.problems import suggestion

_MINUTE = timedelta(minutes=1)
_FIELDS = "minute, hour, day of month, month and day of week"
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_time(cron: str, timezone: str, after: datetime) -> datetime | None:
    """The first time later than `after`, in UTC."""
    for local in CronSim(cron, after.astimezone(ZoneInfo(timezone))):
        # In the second pass of a repeated hour, cronsim offers a fixed time of the first pass again.
        if (time := local.astimezone(UTC)) > after:
            return time
    return None


def latest_time(cron: str, timezone: str, first: datetime, now: datetime) -> datetime:
    """The last time from `first` to `now`. It bisects, so a long outage costs hardly more than a short one."""
    latest, bound = first, now
    while (following := next_time(cron, timezone, latest)) and following <= now:
        latest = following
        if bound - latest > _MINUTE:
            middle = latest + (bound - latest) / 2
            if (later := next_time(cron, timezone, middle)) and later <= now:
                latest = later
            else:
                bound = middle
    return latest


def _cron(text: str) -> str:
    if (nickname := text.strip().lower()).startswith("@"):
        if nickname not in _NICKNAMES:
            raise ValueError(f"{text!r} is not a cron expression{suggestion(nickname, _NICKNAMES)}")
        return _NICKNAMES[nickname]
    fields = ["*" if field == "?" else field for field in text.upper().split()]
    if len(fields) != 5:
        raise ValueError(f"{text!r} should have five fields, not {len(fields)}: {_FIELDS}, as in '30 9 * * MON-FRI'")
    try:
        # With any month, so that 30 February is called impossible rather than malformed.
        CronSim(" ".join([*fields[:3], "*", fields[4]]), datetime.now(UTC))
        CronSim(f"* * * {fields[3]} *", datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"{text!r} has a {str(error).lower()} field; the fields are {_FIELDS}") from None
    cron = " ".join(fields)
    try:
        if next_time(cron, "UTC", datetime.now(UTC)):
            return cron
    except CronSimError:
        pass
    raise ValueError(f"{text!r} would never fire: no date matches it")


@cache
def _zones() -> dict[str, str]:
    # `localtime` differs from one machine to the next.
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


def _timezone(text: str) -> str:
    if zone := _zones().get(text.strip().lower().replace(" ", "_")):
        return zone
    city = "/" + text.strip().lower().replace(" ", "_")
    alike = [name for key, name in _zones().items() if key.endswith(city)]
    hint = f"; did you mean {alike[0]!r}?" if alike else suggestion(text, _zones().values())
    raise ValueError(f"{text!r} is not an IANA time zone, such as Europe/Paris{hint}")


Cron = Annotated[str, Field(max_length=300), AfterValidator(_cron)]
TimeZone = Annotated[str, Field(max_length=100), AfterValidator(_timezone)]
