"""One reader per file format. Each yields an `Example` or a `Skip` for every question it meets."""
