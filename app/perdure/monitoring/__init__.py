"""What an operator sees: metrics, traces, logs and the list of workers. None of it can change or fail a run."""
