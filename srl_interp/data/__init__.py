"""Corpora and stimuli: reading them, and splitting them. Nothing here imports torch."""
