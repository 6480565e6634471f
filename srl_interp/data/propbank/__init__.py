"""PropBank's frames: their formats, and label tables."""
