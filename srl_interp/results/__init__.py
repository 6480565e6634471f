"""Frozen result types and their files. Nothing here imports torch."""
