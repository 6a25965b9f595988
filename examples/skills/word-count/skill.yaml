scripts:
  execute: scripts/count.py
effect: read
parameters:
  text: {type: string, description: The text to count., required: true}
