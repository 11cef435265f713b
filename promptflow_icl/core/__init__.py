"""Steps, and how a call to one runs."""
