"""Workers: they claim runs, keep a lease, drain, and sweep up after each other."""
