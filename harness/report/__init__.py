"""Tables, plots and exports. They are computed from stored scores, and never run a model."""
