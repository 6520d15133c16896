"""Running cells and keeping their evidence."""
