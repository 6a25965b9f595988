version: "1"
plugins:
  - path: shop.py
agents:
  support:
    model: python/shop:model
    system_prompt: You help a shop's customers.
    tools: [shop]
