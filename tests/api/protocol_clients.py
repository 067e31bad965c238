"""Calls a model through tritonclient and kserve, and prints each call's result as JSON.

Runs in the clients' virtual environment: python protocol_clients.py URL MODEL < rows.json
"""

import asyncio
import json
import sys

import numpy as np
import tritonclient.http as triton
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


def decode_strings(tensor):
    return [value.decode() if isinstance(value, bytes) else str(value) for value in tensor]


def make_result(labels, probabilities, statuses):
    return {
        "labels": decode_strings(labels),
        "probabilities": probabilities.tolist(),
        "statuses": decode_strings(statuses),
    }


def call_triton(url, model, rows):
    client = triton.InferenceServerClient(url.removeprefix("http://"))
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready(model, "1")
    assert not client.is_model_ready("unknown-model")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata(model)["inputs"][0]["shape"] == [-1, rows.shape[1]]
    for datatype, dtype, is_binary, compression, version in [
        ("FP32", np.float32, True, None, ""),
        ("FP64", np.float64, True, "gzip", "1"),
        ("FP32", np.float32, False, "deflate", ""),
    ]:
        tensor = triton.InferInput("input", list(rows.shape), datatype)
        tensor.set_data_from_numpy(rows.astype(dtype), is_binary)
        mixed_outputs = [
            triton.InferRequestedOutput("probabilities", binary_data=is_binary),
            triton.InferRequestedOutput("label", binary_data=not is_binary),
            triton.InferRequestedOutput("status", binary_data=is_binary),
        ]
        for outputs in (None, mixed_outputs):
            result = client.infer(
                model, [tensor], version, outputs, request_compression_algorithm=compression
            )
            yield make_result(*map(result.as_numpy, ("label", "probabilities", "status")))


async def call_kserve(url, model, rows):
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    assert await client.is_model_ready(url, model)
    results = []
    for is_binary in (False, True):
        tensor = InferInput("input", list(rows.shape), "FP32")
        tensor.set_data_from_numpy(rows.astype(np.float32), binary_data=is_binary)
        result = await client.infer(url, InferRequest(model, [tensor]), model_name=model)
        results.append(make_result(*(output.as_numpy() for output in result.outputs)))
    await client.close()
    return results


if __name__ == "__main__":
    url, model = sys.argv[1:]
    rows = np.array(json.load(sys.stdin))
    triton_results = list(call_triton(url, model, rows))
    kserve_results = asyncio.run(call_kserve(url, model, rows))
    print(json.dumps(triton_results + kserve_results))
