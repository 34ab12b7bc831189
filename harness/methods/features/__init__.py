"""Preprocessing and feature selection."""
