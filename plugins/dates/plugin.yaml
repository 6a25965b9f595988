plugin_id: dates
name: Dates
description: The current time in any time zone, and date arithmetic.
version: "1.0.0"
tags: [time, date, calendar, timezone]
