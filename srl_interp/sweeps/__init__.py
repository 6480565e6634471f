"""Studies that are run from a file or many at once: recipes, sweeps, surveys, reruns and reports."""
