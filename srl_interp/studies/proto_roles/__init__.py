"""Verbs of the second paper: proto-role classifiers and contextual decomposition."""
