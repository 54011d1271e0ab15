"""What a formula fit can be asked: averages, means, totals, contrasts and leaderboards."""
