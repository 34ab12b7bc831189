"""Metrics, confidence intervals and verdicts, computed from stored scores."""
