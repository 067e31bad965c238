"""The in-memory table that every format is parsed into, and queries on its columns."""
