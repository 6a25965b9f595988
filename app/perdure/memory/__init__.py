"""What is remembered of a user from one session to the next."""
