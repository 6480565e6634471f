"""The model's own probabilities: surprisal, and its answers to prompts."""
