"""Tenants, their principals and keys."""
