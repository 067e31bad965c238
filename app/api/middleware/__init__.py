"""Per-request concerns: request ids and logging, authentication, limits and metrics."""
