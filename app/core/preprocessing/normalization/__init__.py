"""Per-sample normalization: choosing a method, fitting it and applying it."""
