"""OpenAI's chat protocol, and what agentji adds to it."""
