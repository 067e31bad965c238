"""The `widefold` command."""
