"""Requests that several test modules of the API send."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.example_data import encode_csv


def post_json(client, model, body, **options):
    return client.post(f"/v1/models/{model}/predict", content=json.dumps(body), **options)


def post_csv(client, model, rows, **options):
    return client.post(f"/v1/models/{model}/predict", files={"file": encode_csv(rows)}, **options)


def post_inference(client, model, body, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body)
    return client.post(f"/v2/models/{model}/infer", content=content, headers=headers)


def scrape_metric(server, name, **labels):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(
        sample.value
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
