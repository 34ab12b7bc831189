"""From an experiment to its cells, and from cells to stored scores."""
