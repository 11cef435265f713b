"""Indexing and evaluating on Ray."""
