"""Option groups that several commands share, and the decorator that adds them to a command."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from app.cli.errors import exit_on_error

if TYPE_CHECKING:
    from pydantic import BaseModel

    from widefold import Client

# Parameters of the client's methods, which a --read field must not override.
RESERVED_READ_FIELDS = frozenset(
    {"data", "model", "ids", "dry_run", "impute_missing", "absent_features", "force"}
)

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A model id or alias.")]
JobArgument = Annotated[str, typer.Argument(help="A job id.")]
DataFileArgument = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", exists=True, dir_okay=False, help="A data file in any supported format."
    ),
]
DataSourceArgument = Annotated[
    str, typer.Argument(metavar="FILE", help="A data file, or the id of a stored dataset.")
]
OffsetOption = Annotated[int, typer.Option(help="Number of items to skip.")]


def _declare_option(help_panel: str, help_text: str, *flags: str, **settings: Any) -> object:
    return typer.Option(*flags, help=help_text, rich_help_panel=help_panel, **settings)


_server_option = partial(_declare_option, "Server")
_parsing_option = partial(_declare_option, "Parsing")
_prediction_option = partial(_declare_option, "Prediction")
_training_option = partial(_declare_option, "Training")


@dataclass
class ServerOptions:
    """The server to connect to, and the output format."""

    url: Annotated[
        str | None, _server_option("Server URL. Default: WIDEFOLD_URL or http://127.0.0.1:8000.")
    ] = None
    key: Annotated[
        str | None, _server_option("API key. Set WIDEFOLD_KEY to keep it out of the shell history.")
    ] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False

    @cached_property
    def client(self) -> "Client":
        from widefold import Client

        return Client(self.url, self.key)

    def print_result(
        self, result: "BaseModel | Mapping[str, object]", print_text: Callable[[], object]
    ) -> None:
        """Print `result` as JSON if --json is set; otherwise call `print_text`."""
        from pydantic_core import to_json

        if self.as_json:
            typer.echo(to_json(result, indent=2, ensure_ascii=True))
        else:
            print_text()


@dataclass
class LayoutOptions:
    """Parsing options for any data file."""

    id_column: Annotated[str | None, _parsing_option("The column of sample ids.")] = None
    orientation: Annotated[
        Literal["rows", "columns"] | None, _parsing_option("Whether samples are rows or columns.")
    ] = None
    sheet: Annotated[str | None, _parsing_option("The sheet of a workbook.")] = None
    ignore: Annotated[
        list[str] | None, _parsing_option("A column or sample to exclude. Repeatable.")
    ] = None
    read: Annotated[
        list[str] | None,
        _parsing_option("Any other parsing field, such as delimiter=tab.", metavar="NAME=VALUE"),
    ] = None

    def to_form_fields(self) -> dict[str, Any]:
        """Return the options that are set, as keyword arguments for the client."""
        read_fields: dict[str, list[str]] = {}
        for name, value in _parse_assignments("--read", self.read):
            read_fields.setdefault(name, []).append(value)
        conflicting_names = read_fields.keys() & {*RESERVED_READ_FIELDS, *vars(self)}
        if conflicting_names:
            raise typer.BadParameter(
                f"The field {min(conflicting_names)!r} is reserved or has a dedicated option. "
                "See --help.",
                param_hint="--read",
            )
        return _drop_none_values(asdict(self) | {"read": None}) | read_fields


@dataclass
class DatasetOptions(LayoutOptions):
    """Parsing options for a data file with class labels."""

    label: Annotated[str | None, _parsing_option("The column of class labels.")] = None
    labels: Annotated[
        Path | None,
        _parsing_option("A sample sheet with the class labels.", exists=True, dir_okay=False),
    ] = None
    group: Annotated[
        str | None,
        _parsing_option("A column, such as the patient, whose samples stay in one fold."),
    ] = None
    group_pattern: Annotated[
        str | None, _parsing_option("A regular expression that extracts the group from an id.")
    ] = None
    batch: Annotated[
        str | None, _parsing_option("The column of site, study, plate or run; or none.")
    ] = None
    covariates: Annotated[
        list[str] | None,
        _parsing_option(
            "A clinical column to compare the measurements with. Repeatable.",
            "--covariate",
            "--covariates",
        ),
    ] = None
    keep: Annotated[
        list[str] | None, _parsing_option("Use a column that would be excluded automatically.")
    ] = None


@dataclass
class SampleHandlingOptions:
    """The fields of `PredictOptions`, which is slow to import."""

    impute_missing: Annotated[
        bool, _prediction_option("Impute features that the file lacks.", "--impute-missing")
    ] = False
    absent_features: Annotated[
        Literal["zero"] | None, _prediction_option("Set features that the file lacks to zero.")
    ] = None
    force: Annotated[bool, _prediction_option("Classify rejected samples too.", "--force")] = False


@dataclass
class TrainingOptions:
    """The fields of a training job."""

    method: Annotated[str | None, _training_option("auto (the default), srf, rpe or logistic.")] = (
        None
    )
    param: Annotated[
        list[str] | None,
        _training_option("A parameter of the method, such as preset=paper.", metavar="NAME=VALUE"),
    ] = None
    normalization: Annotated[
        str | None,
        _training_option("Per-sample normalization: auto (the default), none or a method's name."),
    ] = None
    max_features: Annotated[int | None, _training_option("Use at most this many features.")] = None
    exclude_class: Annotated[list[str] | None, _training_option("A class to exclude.")] = None
    merge_class: Annotated[
        list[str] | None, _training_option("Merge class OLD into class NEW.", metavar="OLD=NEW")
    ] = None
    allow_confounding: Annotated[
        bool,
        _training_option("Train although the batch determines the class.", "--allow-confounding"),
    ] = False
    positive_class: Annotated[
        str | None, _training_option("The class to detect, with --specificity or --sensitivity.")
    ] = None
    specificity: Annotated[
        float | None, _training_option("Choose the threshold for this specificity, such as 0.95.")
    ] = None
    sensitivity: Annotated[
        float | None, _training_option("Choose the threshold for this sensitivity, such as 0.9.")
    ] = None
    folds: Annotated[
        int | None, _training_option("Number of cross-validation folds; usually 5.")
    ] = None
    repeats: Annotated[int | None, _training_option("Number of cross-validation repeats.")] = None
    permutations: Annotated[
        int | None, _training_option("Number of label permutations, for a p-value.")
    ] = None
    panel_curve: Annotated[
        bool, _training_option("Also score panels of 1, 2, 5, ... features.", "--panel-curve")
    ] = False
    seed: Annotated[
        int | None, _training_option("Random seed. The same seed gives the same model.")
    ] = None
    name: Annotated[
        str | None, _training_option("Model name. Default: the dataset name and the method.")
    ] = None

    def to_plan(self) -> dict[str, Any]:
        """Return the options that are set, as keyword arguments for `Client.submit`."""
        params = {
            name: _parse_json_or_string(value)
            for name, value in _parse_assignments("--param", self.param)
        }
        if self.max_features is not None:
            params["max_features"] = self.max_features
        evaluation = {
            "folds": self.folds,
            "repeats": self.repeats,
            "permutations": self.permutations,
            "panel_curve": self.panel_curve,
        }
        # Split at the last "=", because a class name such as "age>=50" may contain one.
        class_merges = _parse_assignments("--merge-class", self.merge_class, str.rpartition)
        plan = {
            "method": self.method,
            "params": params,
            "normalization": self.normalization,
            "evaluation": _drop_none_values(evaluation),
            "exclude_classes": self.exclude_class,
            "merge_classes": dict(class_merges),
            "allow_confounding": self.allow_confounding or None,
            "operating_point": self._to_operating_point(),
            "seed": self.seed,
            "name": self.name,
        }
        return _drop_none_values(plan)

    def _to_operating_point(self) -> dict[str, object] | None:
        rates = _drop_none_values(
            {"specificity": self.specificity, "sensitivity": self.sensitivity}
        )
        if self.positive_class is None and not rates:
            return None
        if self.positive_class is None or len(rates) != 1:
            raise typer.BadParameter(
                "An operating point requires --positive-class, and either --specificity or "
                "--sensitivity."
            )
        return {"positive_class": self.positive_class, **rates}


def wrap_command(function: Callable[..., None]) -> Callable[..., None]:
    """Expand each dataclass parameter into one option per field, and map errors to exit codes."""
    option_groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            option_groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(option_groups[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]

    @wraps(function)
    def run_command(**arguments: Any) -> None:
        with exit_on_error(arguments.get("as_json", False)):
            for parameter_name, group_class in option_groups.items():
                values = {field.name: arguments.pop(field.name) for field in fields(group_class)}
                arguments[parameter_name] = group_class(**values)
            function(**arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def parse_class_proportions(assignments: list[str] | None) -> dict[str, float] | None:
    """Parse the values of --class-proportion. Return None if there are none."""
    option_name = "--class-proportion"
    proportions: dict[str, float] = {}
    for name, text in _parse_assignments(option_name, assignments, str.rpartition):
        try:
            proportion = float(text)
        except ValueError:
            proportion = math.nan
        if name in proportions or not math.isfinite(proportion):
            raise typer.BadParameter(
                f"Expected one finite number for class {name!r}, got {text!r}.",
                param_hint=option_name,
            )
        proportions[name] = proportion
    return proportions or None


def _parse_assignments(
    option_name: str,
    assignments: list[str] | None,
    partition: Callable[[str, str], tuple[str, str, str]] = str.partition,
) -> list[tuple[str, str]]:
    """Split each NAME=VALUE string of a repeatable option into a (name, value) pair."""
    pairs = []
    for assignment in assignments or []:
        name, separator, value = partition(assignment, "=")
        if not (name and separator):
            raise typer.BadParameter(
                f"Expected NAME=VALUE, got {assignment!r}.", param_hint=option_name
            )
        pairs.append((name, value))
    return pairs


def _parse_json_or_string(text: str) -> object:
    """Parse `text` as JSON, such as a number, true or null; return it unchanged if it is not."""
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text


def _drop_none_values(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}
