"""What is read from hidden states: span probes, the tagger and the proto-role classifier, with their measures."""
