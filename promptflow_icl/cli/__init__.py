"""The `icl` command."""
