"""Steps that end in a score for each row."""
