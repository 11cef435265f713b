"""Strategies that choose demonstrations."""
