"""What every subject needs: atomic files, frozen values and their hashes, progress bars, and safe text."""
