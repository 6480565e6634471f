"""Verbs that edit a model and measure what that costs."""
