"""Conversion of an oriented Frame to Samples, for training or for prediction."""
