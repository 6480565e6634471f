"""A reader for each format that a corpus can have."""
