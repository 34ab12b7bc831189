"""The test period replayed in time order, while fraud patterns may drift."""
