"""The chaos experiment in a cluster of hosts, each with its own network namespace. See docs/internals/chaos.md."""
