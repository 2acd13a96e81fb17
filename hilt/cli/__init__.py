"""The `hilt` command."""
