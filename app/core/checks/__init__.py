"""Checks of each new sample against the training data, and their corrections."""
