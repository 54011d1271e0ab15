"""What may make a fit's intervals unreliable, with the words that say so."""
