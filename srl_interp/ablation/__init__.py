"""Ablation: what a role loses when a part of the model is removed."""
