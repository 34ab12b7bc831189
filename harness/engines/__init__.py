"""Token ids in, log-odds out. Needs only torch, transformers and numpy."""
