"""Routes of the web console, a set of static files that call the public API."""

from functools import cache
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from app.core.estimators.registry import METHODS
from app.core.training.plan import EvaluationPlan, Plan
from app.readers.options import ReadOptions
from app.web.formatting import FORMAT_TITLES
from widefold.schemas.aliases import ALIAS_NAME_PATTERN
from widefold.schemas.operating_point import OperatingPointTarget
from widefold.schemas.predictions import PredictOptions

STATIC_DIRECTORY = Path(__file__).parent / "static"
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # File names are not versioned, so browsers must revalidate them to detect an upgrade.
    "Cache-Control": "no-cache",
}


class ConsoleStaticFiles(StaticFiles):
    """Static files that are served with RESPONSE_HEADERS."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(RESPONSE_HEADERS)
        return response


async def get_index_page() -> FileResponse:
    return FileResponse(STATIC_DIRECTORY / "index.html", headers=RESPONSE_HEADERS)


@cache
def get_form_schemas() -> dict[str, Any]:
    """Return the schemas from which the console generates its forms, so that they match the API."""
    method_schemas = {
        name: Plan(method=name).params.model_json_schema()
        | {"title": method.title, "description": method.description}
        for name, method in METHODS.items()
    }
    return {
        "reading": ReadOptions.model_json_schema(),
        "plan": Plan.model_json_schema(),
        "evaluation": EvaluationPlan.model_json_schema(),
        "operating_point": OperatingPointTarget.model_json_schema(),
        "predict_options": PredictOptions.model_json_schema(),
        "methods": method_schemas,
        "formats": FORMAT_TITLES,
        "alias_name_pattern": ALIAS_NAME_PATTERN,
    }


def get_example_csv() -> Response:
    from app.web.example import generate_example  # scikit-learn is slow to import

    return Response(generate_example().training_csv, media_type="text/csv")


def mount_console(app: FastAPI) -> None:
    app.add_api_route("/", get_index_page, include_in_schema=False)
    app.add_api_route("/static/schemas.json", get_form_schemas, include_in_schema=False)
    app.add_api_route("/static/example.csv", get_example_csv, include_in_schema=False)
    app.mount("/static", ConsoleStaticFiles(directory=STATIC_DIRECTORY))
