"""The gate, promotion and verification."""
