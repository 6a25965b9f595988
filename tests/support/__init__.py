"""What the tests, the chaos harness and the benchmarks share. No fixtures here: those are in conftest.py."""
