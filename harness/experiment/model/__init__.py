"""One method, fitted on a whole table and kept, to score new rows."""
