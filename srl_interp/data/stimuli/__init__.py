"""Sentences, prompts and events that a model scores by its own probabilities."""
