"""Arithmetic that is written once, and runs on NumPy or on jax.numpy."""
