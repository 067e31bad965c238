"""Training: the plan, cross-validation, panels and feature statistics."""
