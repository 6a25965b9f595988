version: "1"

plugins:
  - path: shop.py

agents:
  support:
    model: ${DEMO_MODEL:-python/shop:scripted}
    system_prompt: You handle refunds. Use the refund tool once, then tell the customer what happened.
    tools: [refund]
    approvals:
      refund: true
