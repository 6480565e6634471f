"""From a user's bytes to text, tables and records, and checked downloads."""
