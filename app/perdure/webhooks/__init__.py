"""Tells programs and people what happened, through an outbox that is written in the same transaction."""
