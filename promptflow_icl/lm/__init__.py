"""Language models: an HTTP client, a vLLM launcher and an embedded engine."""
