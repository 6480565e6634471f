"""Verbs that run or gather other verbs: recipes, sweeps, surveys, reports and reruns."""
