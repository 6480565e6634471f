"""The task seam: what a study measures, and on which items."""
