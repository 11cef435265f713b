"""The embedded engine: a transformers model in this process. Only engine.py is light to import."""
