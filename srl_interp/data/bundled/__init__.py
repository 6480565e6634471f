"""The data that ships with the package, and the code that generates it."""
