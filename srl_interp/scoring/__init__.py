"""What a study measures: a probe's answer, or the model's own."""
