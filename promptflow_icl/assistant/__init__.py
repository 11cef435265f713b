"""A cited, conversational assistant over an index, and its server."""
