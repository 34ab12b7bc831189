"""Fitting one method on a whole table, saving it, and scoring new rows with it."""
