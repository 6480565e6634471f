"""Giving one input the activations of another."""
