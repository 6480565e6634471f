"""Plumbing: atomic files, hashes, frozen values, progress bars and safe text."""
