"""Strategies that fill a step's context."""
