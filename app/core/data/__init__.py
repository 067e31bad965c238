"""Matrix and sample types, name matching and hashing."""
