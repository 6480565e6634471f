"""The verbs, by subject. Each resolves its arguments, composes methods and returns a result."""
