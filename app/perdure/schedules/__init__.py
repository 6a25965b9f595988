"""Cron schedules: what callers send and see, and their rows."""
