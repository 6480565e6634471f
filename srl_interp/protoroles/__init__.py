"""Proto-role properties, and the words from which a model draws them."""
