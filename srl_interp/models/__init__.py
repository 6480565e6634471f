"""Loading models, and what is known about each family."""
