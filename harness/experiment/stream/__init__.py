"""The test period replayed in time order, while the fraud may change."""
