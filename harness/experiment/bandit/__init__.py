"""Which segment of the transactions is worth investigating, as a many-armed bandit."""
