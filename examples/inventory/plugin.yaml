plugin_id: inventory
version: 1.0.0
description: Knows what is in stock.
