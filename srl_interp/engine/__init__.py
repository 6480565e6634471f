"""Tokens and spans, batching, partial passes and the cache."""
