"""What is read from hidden states: span probes, heads, their metrics and floors."""
