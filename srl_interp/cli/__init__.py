"""The `srl-interp` command: thin commands over the verbs."""
