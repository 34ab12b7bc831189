"""Reinforcement learning agents and contextual bandits, which learn from rewards."""
