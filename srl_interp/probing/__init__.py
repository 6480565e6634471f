"""Where a role can be read: probes by layer, neurons, and the similarity of layers."""
