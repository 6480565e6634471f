"""Running a model on many inputs under many edits, with as little work as possible."""
