"""Runs that start by the clock."""

from perdure.spec.base import Section


class ScheduleSpec(Section):
    cron: str
