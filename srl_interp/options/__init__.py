"""What the verbs' options may be, and how they are read from text. Nothing here imports torch or NumPy."""
