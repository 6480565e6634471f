"""Verbs that describe a model's states without editing them."""
