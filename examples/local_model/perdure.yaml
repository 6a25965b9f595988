# A real model on your own machine, with no key, and the tools of an MCP server (`pip install mcp-server-time`).
# From this folder, with Ollama:
#
#   ollama pull qwen3:4b
#   perdure run --prompt "Get the current time in the timezone Asia/Tokyo."
#
# Or with llama.cpp, after `scripts/local_model/serve 8080`:
#
#   LOCAL_URL=http://127.0.0.1:8080/v1 LOCAL_MODEL=smollm2 \
#     perdure run --prompt "Get the current time in the timezone Asia/Tokyo."
#
# That model is tiny: it calls the tool when told to, as here, and not when merely asked the time.
# Ollama itself has not been tried.
version: "1"

providers:
  local:
    base_url: ${LOCAL_URL:-http://127.0.0.1:11434/v1}

mcps:
  - name: time
    command: python
    args: [-m, mcp_server_time]

agents:
  clock:
    model: local/${LOCAL_MODEL:-qwen3:4b}
    system_prompt: You tell the time.
    tools: [get_current_time]
    model_params: {temperature: 0, max_tokens: 2000}
    max_iterations: 5
