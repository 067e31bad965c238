"""The examples of the Swagger UI page at /docs, sent unmodified from a browser."""

import json

from tests.api_helpers import parse_response


def open_operation(page, method, path):
    summary = page.locator(f'.opblock-summary-path[data-path="{path}"]')
    operation = page.locator(f".opblock-{method}").filter(has=summary)
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    return operation


def execute_operation(page, operation, expected_status):
    with page.expect_response(lambda response: response.request.method == "POST") as response_info:
        operation.get_by_role("button", name="Execute").click()
    assert response_info.value.status == expected_status, response_info.value.text()
    return response_info.value.json()


def test_examples_upload_train_and_predict(page, authenticated_server, tmp_path):
    client = authenticated_server.client
    example_path = tmp_path / "example.csv"
    example_path.write_bytes(client.get("/static/example.csv").content)
    page.goto(f"{authenticated_server.url}/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".modal-ux input").fill(authenticated_server.api_key)
    page.get_by_role("button", name="Apply credentials").click()
    page.get_by_role("button", name="Close").last.click()

    upload_operation = open_operation(page, "post", "/v1/datasets")
    upload_operation.locator('[data-property-name="file"] input').set_input_files(example_path)
    dataset = execute_operation(page, upload_operation, 201)
    assert (dataset["label"], dataset["name"]) == ("diagnosis", "example.csv")

    submit_operation = open_operation(page, "post", "/v1/jobs")
    submit_operation.locator(".examples-select select").first.select_option("Panel of five")
    body_editor = submit_operation.locator("textarea")
    body = json.loads(body_editor.input_value()) | {"dataset_id": dataset["id"]}
    body_editor.fill(json.dumps(body))
    job = execute_operation(page, submit_operation, 202)
    while job["status"] in ("queued", "running"):
        job = parse_response(client.get(f"/v1/jobs/{job['id']}?wait=60"))

    predict_operation = open_operation(page, "post", "/v1/models/{id}/predict")
    predict_operation.get_by_placeholder("id").fill(job["model_id"])
    example_select = predict_operation.locator(".examples-select select").first
    for example_index in range(2):
        example_select.select_option(index=example_index)
        result = execute_operation(page, predict_operation, 200)
        assert result["classes"] == ["benign", "malignant"]
        assert result["predictions"] == ["malignant"]
    assert result["statuses"] == ["ok"]
    request_body_section = predict_operation.locator(".opblock-section-request-body")
    request_body_section.locator("select.content-type").select_option(index=1)
    predict_operation.locator('[data-property-name="file"] input').set_input_files(example_path)
    result = execute_operation(page, predict_operation, 200)
    assert len(result["predictions"]) == dataset["n_samples"]

    infer_operation = open_operation(page, "post", "/v2/models/{name}/infer")
    infer_operation.get_by_placeholder("name").fill(job["model_id"])
    result = execute_operation(page, infer_operation, 200)
    assert result["model_name"] == job["model_id"]
    outputs = {output["name"]: output["data"] for output in result["outputs"]}
    assert (outputs["label"], outputs["status"]) == (["malignant"], ["ok"])
