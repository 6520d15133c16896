"""Turning a lock into a candidate image."""
