"""`js.study`: any estimators on simulated data sets, over a grid of settings."""
