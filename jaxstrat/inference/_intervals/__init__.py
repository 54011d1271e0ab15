"""From a covariance to intervals and tests."""
