"""Experiments on what demonstrations do."""
