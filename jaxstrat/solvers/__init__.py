"""Minimizers of an `Objective`. They know nothing of strata."""
