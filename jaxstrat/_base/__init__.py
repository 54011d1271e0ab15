"""What every step uses: errors, statuses, tolerances, linear algebra and sums over rows."""
