"""What can be done to runs: a function a transaction, shared by every way in."""
