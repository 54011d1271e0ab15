"""From a formula and a table to a model, its matrix x and its labels y."""
