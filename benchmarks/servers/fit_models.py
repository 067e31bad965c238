"""Fit the two peer models with the scikit-learn version of the environment that serves them."""

import joblib
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

if __name__ == "__main__":
    data = np.load("training.npz")
    models = {"forest": RandomForestClassifier(500), "linear": LogisticRegression(max_iter=1000)}
    for name, model in models.items():
        joblib.dump(model.fit(data["X"], data["y"]), f"{name}.joblib")
