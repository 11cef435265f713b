"""Strategies in which the model acts: it calls functions, or writes code to run."""
