"""The shared training loop, its checkpoints and the tasks that run on it."""
