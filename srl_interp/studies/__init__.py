"""One file per public verb: each resolves its arguments, composes methods and returns a result."""
