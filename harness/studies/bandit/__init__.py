"""A multi-armed bandit that finds the segments of a table worth investigating."""
