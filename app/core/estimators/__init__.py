"""The scikit-learn estimators: one directory and one registry entry per method."""
