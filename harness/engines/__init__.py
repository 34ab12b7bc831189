"""Inference engines, which turn token ids into log-odds of fraud.

This package needs only torch, transformers and numpy.
"""
