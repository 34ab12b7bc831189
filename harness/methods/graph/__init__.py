"""Methods that use a graph of related transactions."""
