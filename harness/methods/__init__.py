"""The learners and views. Each is listed in registry.py."""
