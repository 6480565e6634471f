"""Studies of a model's own predictions, with no probe in between."""
