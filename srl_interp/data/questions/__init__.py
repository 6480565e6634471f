"""Questions with answers and roles: their formats, and the one way to load them."""
