"""Find a covariate shift between the labeled rows and the pool, and undo it."""
