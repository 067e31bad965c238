"""Per-feature scaling and checks of new samples, fitted on training rows only."""
