"""Work that spans several stages."""
