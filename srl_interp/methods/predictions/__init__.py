"""A model's own surprisal, word by word."""
