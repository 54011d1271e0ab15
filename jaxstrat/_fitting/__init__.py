"""`fit` and `fit_at`, which take the four steps: weigh, solve, sandwich, report."""
