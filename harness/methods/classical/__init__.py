"""Tree ensembles, scikit-learn classifiers and simple baselines."""
