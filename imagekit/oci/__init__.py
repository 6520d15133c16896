"""Image references, manifests and the stores that hold them."""
