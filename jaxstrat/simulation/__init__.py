"""Finite populations, their exact limits, and fits in bulk."""
