"""Experiments other than a grid of cells, and ways to inspect a task or a method."""
