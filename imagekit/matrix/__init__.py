"""The matrix file: its schema, loading and expansion into cells."""
