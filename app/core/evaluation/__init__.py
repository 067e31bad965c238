"""Scores and confidence intervals on held-out samples."""
