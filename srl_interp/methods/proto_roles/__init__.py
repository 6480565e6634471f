"""The proto-role classifier, and the ways of splitting its logits among words."""
