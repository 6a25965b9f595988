"""What runs in a process of its own. A probe is an async function from JSON to JSON, which checks its runs."""
