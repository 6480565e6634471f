"""Recording a site's activations, and overwriting them."""
