"""From scores with and without a target to effects, tables and a verdict."""
