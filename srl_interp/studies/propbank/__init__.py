"""Verbs that train a PropBank tagger and label corpora with it."""
