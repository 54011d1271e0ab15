"""How a table's rows were drawn and labeled: from its columns to a weighting and a design."""
