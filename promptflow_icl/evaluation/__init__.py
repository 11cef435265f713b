"""Scoring programs on labelled examples."""
