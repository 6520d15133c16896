"""Resolving, locking, fetching and comparing Python packages."""
