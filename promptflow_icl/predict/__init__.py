"""Strategies that change how the answer is drawn."""
