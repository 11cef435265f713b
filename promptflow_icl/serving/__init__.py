"""Any step over HTTP: a JSON API, an OpenAI-compatible one, and a chat page."""
