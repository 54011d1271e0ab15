"""What is known of the target population, and the weights that follow from it."""
