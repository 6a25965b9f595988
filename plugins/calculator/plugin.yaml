plugin_id: calculator
name: Calculator
description: Decimal arithmetic, so that a model need not work out amounts by itself.
version: "1.0.0"
tags: [math, arithmetic, money]
