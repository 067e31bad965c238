"""A BentoML service with metrics and the access log disabled."""

import bentoml
import joblib
import numpy as np


@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class PeerModelService:
    def __init__(self) -> None:
        self.models = {name: joblib.load(f"{name}.joblib") for name in ("forest", "linear")}

    @bentoml.api
    async def predict_forest(self, rows: np.ndarray) -> np.ndarray:
        return self.models["forest"].predict_proba(rows)

    @bentoml.api
    async def predict_linear(self, rows: np.ndarray) -> np.ndarray:
        return self.models["linear"].predict_proba(rows)
