"""The places where bundles run. Each runner only starts a bundle in its image and brings it back."""
