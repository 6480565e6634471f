"""Many studies at once: recipes, sweeps, reruns and reports."""
