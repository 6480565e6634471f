"""Examples, file readers, role labels, bundled stimuli and downloads. Nothing here runs a model."""
