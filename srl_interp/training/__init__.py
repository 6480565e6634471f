"""Pre-training, fine-tuning and the PropBank tagger."""
