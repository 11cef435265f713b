"""Labelled files and public data sets, read as examples."""
