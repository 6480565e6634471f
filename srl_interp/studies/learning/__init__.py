"""Verbs that train a language model or a span head, and compare the regimes."""
