"""What `learned` needs to predict a label without seeing it, and to turn that into a score."""
