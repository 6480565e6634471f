"""Bootstrap intervals, verdicts and similarity statistics."""
