"""Every option, defined once with its type, default and help."""
