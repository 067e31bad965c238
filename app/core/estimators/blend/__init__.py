"""The method `auto`: a stacked ensemble of forests, SVMs and ridge regression models."""
