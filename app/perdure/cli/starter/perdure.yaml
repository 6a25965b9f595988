version: "1"

plugins:
  - path: plugins/shop.py

agents:
  support:
    # A stand-in that needs no key. For a real model, put any litellm name here, such as openai/gpt-4o,
    # and set its key (OPENAI_API_KEY).
    model: python/shop:stand_in
    system_prompt: You handle refunds. Look an order up before you refund it.
    tools: [lookup, refund]
    approvals:
      # The run waits in the database, for days if need be, until a person decides.
      refund: true
