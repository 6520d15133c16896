"""Runs one bundle inside its image: preflight, limits, measuring. It needs the standard library alone."""
