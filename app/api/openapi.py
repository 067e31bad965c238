"""Additions to the generated OpenAPI document: authentication, errors and form defaults."""

from typing import Any, TypeAlias

from app.api.errors import PROBLEM_MEDIA_TYPE
from widefold.schemas.problems import ProblemDetails

OpenApiObject: TypeAlias = dict[str, Any]

API_DESCRIPTION = """
The examples on this page use [example.csv](/static/example.csv).

1. Upload it, or your own file, with **POST /v1/datasets**.
2. Paste the dataset id into **POST /v1/jobs**, and wait with **GET /v1/jobs/{id}?wait=60**.
3. Use the job's `model_id` for metrics, features and **POST /v1/models/{id}/predict**.
"""
EXAMPLE_PANEL_ROW = [28.7, 140.0, 1320.0, 0.171, None]
LEADING_FORM_FIELDS = ("file", "labels", "label", "name", "dry_run")
V1_ERROR_CONTENT: OpenApiObject = {
    PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}
}
V2_ERROR_CONTENT: OpenApiObject = {
    "application/json": {"schema": {"type": "object", "properties": {"error": {"type": "string"}}}}
}


def extend_openapi_document(document: OpenApiObject) -> None:
    """Add the security scheme and the error responses to `document`, in place."""
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}, {}]
    schemas = components["schemas"]
    schemas["Problem"] = ProblemDetails.model_json_schema()
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    for path, operations in document["paths"].items():
        content = V2_ERROR_CONTENT if path.startswith("/v2") else V1_ERROR_CONTENT
        for operation in operations.values():
            form = operation.get("requestBody", {}).get("content", {}).get("multipart/form-data")
            if form:
                schema_name = form["schema"].get("$ref", "").rpartition("/")[2]
                _clear_optional_form_fields(schemas.get(schema_name, form["schema"]))
            responses = operation["responses"]
            responses.pop("422", None)
            responses["4XX"] = {"description": "The cause and the remedy.", "content": content}
            responses["503"] = {"description": "Unavailable; see Retry-After.", "content": content}


def describe_path_parameter(name: str, description: str) -> OpenApiObject:
    return {
        "name": name,
        "in": "path",
        "required": True,
        "description": description,
        "schema": {"type": "string"},
    }


def _clear_optional_form_fields(form_schema: OpenApiObject) -> None:
    """Give optional fields an empty example; otherwise Swagger UI submits the text "string"."""
    fields = form_schema["properties"]
    for field in fields.values():
        if variants := field.pop("anyOf", None):  # A form field cannot be null.
            field.pop("default", None)
            field.update(variants[0], examples=[""])
    names = sorted(fields, key=lambda name: name not in LEADING_FORM_FIELDS)
    form_schema["properties"] = {name: fields[name] for name in names}
