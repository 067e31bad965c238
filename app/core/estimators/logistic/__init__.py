"""The method `logistic`: sparse logistic regression."""
