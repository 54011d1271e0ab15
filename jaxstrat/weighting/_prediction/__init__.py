"""Prediction-powered weights: the guess comes from another system's predictions."""
