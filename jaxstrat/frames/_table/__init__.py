"""A table's columns, what their text means, and the notes that the user gets on them."""
