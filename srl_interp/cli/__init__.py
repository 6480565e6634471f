"""The command line: `main` declares the commands, and `output` prints and writes what they give."""
