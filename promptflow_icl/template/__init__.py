"""From a typed function to prompt text, and from a reply back to a typed value."""
