"""A conventional FastAPI model server, plus two endpoints with no model as lower bounds."""

from functools import cache

import joblib
import numpy as np
import simdjson
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})
load_model = cache(joblib.load)
parser = simdjson.Parser()


class PeerPredictionRequest(BaseModel):
    rows: list[list[float]]


@app.post("/empty")
async def empty() -> Response:
    return Response()


@app.post("/parse")
async def parse(request: Request) -> Response:
    buffer = parser.parse(await request.body())["rows"].as_buffer(of_type="d")
    return Response(str(np.frombuffer(buffer).sum()))


@app.post("/{name}")
async def predict(name: str, body: PeerPredictionRequest) -> list[list[float]]:
    return load_model(f"{name}.joblib").predict_proba(np.array(body.rows)).tolist()
