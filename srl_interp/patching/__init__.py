"""Activation patching: what carries the answer from a counterfactual prompt."""
