"""Indexes: reading documents, storing passages, and ranking them."""
