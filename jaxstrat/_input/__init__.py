"""From a user's containers to checked 64-bit arrays of a few fixed lengths."""
