"""Tables and exports, computed from the store and never from a model."""
