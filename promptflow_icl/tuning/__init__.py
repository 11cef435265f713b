"""Making programs better from labelled examples."""
