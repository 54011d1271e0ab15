"""The only code that touches a user's function: its derivatives on a block of rows."""
