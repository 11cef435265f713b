"""Storing passages, and ranking them. `index.Index` is the way in.

A build goes from building.py through inputs.py and next_state.py to writing.py, in the folder that
manifest.py describes. A search goes from ranking.py, or chains/, through corpus.py to the segments.
"""
