"""Weighted metrics, their intervals, and decisions by rewards."""
