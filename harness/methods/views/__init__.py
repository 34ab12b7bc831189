"""Steps that turn rows into a matrix."""
