"""From the sandwich to a covariance, under any design."""
