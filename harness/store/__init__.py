"""A run's folder: keys, atomic writes, and reading results back."""
