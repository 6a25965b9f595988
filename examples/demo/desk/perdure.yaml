# A shop's support desk, for `make studio`. Its models are scripted, and its tools only pretend.
version: "1"

plugins: [store.py, scripts.py]
skills: [skills]

memory: {task_summaries: true}

agents:
  support:
    description: "Scripted. Try: Refund order A-1042. Or: Chart this week's sales. Or: Audit the stock."
    model: python/scripts:support
    system_prompt: You run the shop's support desk.
    skills: [house-tone]
    tools: [find_order, track_parcel, book_pickup]
    agents: [billing, analyst]
    accepted_inputs: [text, image, audio, video]
    max_iterations: 6
  billing:
    model: python/scripts:billing
    system_prompt: You move money.
    skills: [refund-rules]
    tools: [refund, wire]
    approvals:
      refund: {expires_in: 4h}
      wire: {roles: [finance], quorum: 2, allow_self: false, expires_in: 3d}
  analyst:
    model: python/scripts:analyst
    system_prompt: You report on sales.
    tools: [sales_report]
    variants:
      terse: {system_prompt: You report on sales in few words., weight: 50}
