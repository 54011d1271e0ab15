"""How good some systems are, from a table in which only some rows have the truth."""
