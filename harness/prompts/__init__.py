"""Turns table rows into prompts: masking, Jinja templates and tokenization."""
