"""What every step uses: errors, statuses, and the names of types."""
