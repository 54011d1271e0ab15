"""Post-stratification, on strata that are given or found by k-means."""
