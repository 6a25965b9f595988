site_name: Perdure
site_description: Durable LLM agents and approval workflows
strict: true

theme:
  name: material
  font: false  # The default fonts would be fetched from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

plugins: [search]
hooks: [scripts/mkdocs_hooks.py]
extra_javascript: [assets/mermaid.js]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

# In a strict build, each of these warnings is an error.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Start:
      - Tutorial: start/tutorial.md
      - Concepts: start/concepts.md
      - Guarantees: start/guarantees.md
      - Compared with other systems: start/comparison.md
      - Coming from agentji, regnexe or agentix: start/migrating.md
  - Building agents:
      - Tools: guides/tools.md
      - Models: guides/models.md
      - Sub-agents: guides/sub-agents.md
      - Workflows: guides/workflows.md
      - Forks: guides/forks.md
      - Rollback: guides/rollback.md
      - Your own graphs: guides/graphs.md
      - Agents from other frameworks: guides/frameworks.md
      - Waiting and schedules: guides/waiting.md
      - Files and the sandbox: guides/files.md
      - Plugins: guides/plugins.md
      - Skills: guides/skills.md
      - MCP servers: guides/mcp.md
      - Memory and improvement: guides/memory.md
      - Testing: guides/testing.md
  - Controlling agents:
      - Approvals: guides/approvals.md
      - Each customer's policy: guides/approval-policy.md
      - Notifications: guides/notifications.md
      - Guards: guides/guards.md
      - Studio: guides/studio.md
  - Running in production:
      - Behind your product: guides/saas.md
      - TypeScript and React: guides/typescript.md
      - Tenants and credentials: guides/identity.md
      - Deploying and scaling: guides/deploying.md
      - Past one primary: guides/capacity.md
      - Change an agent safely: guides/changing-agents.md
      - Monitoring: guides/monitoring.md
      - Retention, erasure and backup: guides/data.md
      - Failover and restores: guides/failover.md
      - Troubleshooting: guides/troubleshooting.md
  - Reference:
      - Configuration: reference/configuration.md
      - HTTP API: reference/http.md
      - OpenAI protocol: reference/openai.md
      - Chat protocols and sessions: reference/chat.md
      - Python library: reference/library.md
      - Command line: reference/cli.md
      - Events: reference/events.md
      - Errors: reference/errors.md
      - Limits: reference/limits.md
      - Compatibility: reference/compatibility.md
  - Internals:
      - Architecture: architecture.md
      - Chaos testing: internals/chaos.md
      - The model of the protocol: internals/protocol-model.md
      - Benchmarks: internals/benchmarks.md
