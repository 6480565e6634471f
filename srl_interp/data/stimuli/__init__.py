"""Stimuli: sentences in items and conditions, whose evidence is the probability that a model gives them."""
