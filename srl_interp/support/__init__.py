"""What every layer needs: errors, atomic files, hashes, frozen values, progress and safe text."""
