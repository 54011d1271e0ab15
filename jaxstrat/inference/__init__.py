"""J, H, I, covariances and intervals. They know nothing of solvers."""
