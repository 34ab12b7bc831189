"""From a request to cells, and from cells to stored scores."""
