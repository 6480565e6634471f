"""Proto-role ratings, and the passives that are made from them."""
