"""Finite populations, their exact limits, fits in bulk, and simulation studies."""
