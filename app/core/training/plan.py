"""The training plan, and its validation against a dataset before training starts."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, create_model, field_validator

from app.core.data.labels import apply_class_mapping, check_class_limit
from app.core.data.types import Annotation
from app.core.errors import InputError, format_names
from app.core.estimators.params import CommonParams
from app.core.estimators.registry import METHODS
from app.core.training.confounding import CrossTable, check_confounding
from widefold.schemas.base import Notice
from widefold.schemas.normalization import NORMALIZATION_DESCRIPTIONS
from widefold.schemas.operating_point import OperatingPointTarget

DEFAULT_FOLDS = 5


class PanelParams(CommonParams):
    max_features: int | None = Field(
        None,
        ge=1,
        le=10_000_000,
        description="Train on at most this many features, selected for their joint accuracy inside "
        "each fold. The model then needs only that panel to predict.",
    )


_PARAMS_TYPES: dict[str, type[PanelParams]] = {
    name: create_model(
        f"{name.capitalize()}Params",
        __base__=cast("Any", (method.params_type, PanelParams)),
        __doc__=f"Parameters of the method `{name}`.",
    )
    for name, method in METHODS.items()
}

if TYPE_CHECKING:
    MethodName = str
    MethodParams = PanelParams
    NormalizationName = str
else:
    MethodName = Literal[tuple(METHODS)]
    MethodParams = Union[tuple(_PARAMS_TYPES.values())]  # noqa: UP007
    NormalizationName = Literal[("auto", *NORMALIZATION_DESCRIPTIONS)]

ClassName = Annotated[str, Field(max_length=1000, coerce_numbers_to_str=True)]


class EvaluationPlan(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    folds: int | None = Field(
        None, ge=2, le=20, description="5 by default, or fewer if the classes are too small."
    )
    repeats: int = Field(1, ge=1, le=20, description="Repeats of cross-validation, with new folds.")
    permutations: int = Field(
        0, ge=0, le=1000, description="Label permutations for a p-value; each costs one repeat."
    )
    panel_curve: bool = Field(False, description="Also score panels of 1, 2, 5, 10, ... features.")


class Plan(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    method: MethodName = Field(
        "auto",
        description=" ".join(
            f"`{name}`: {method.title}. {method.description}" for name, method in METHODS.items()
        ),
    )
    params: MethodParams = Field(
        default_factory=dict,
        validate_default=True,
        description="The parameters of the chosen method.",
    )
    normalization: NormalizationName = Field(
        "auto",
        description="The per-sample normalization, which is fitted inside the folds and stored in "
        "the model. `auto` chooses it from the data.",
    )
    evaluation: EvaluationPlan = EvaluationPlan()
    seed: int = Field(
        0,
        ge=0,
        lt=2**32,
        description="The random seed. The same data, plan and seed give the same model.",
    )
    exclude_classes: list[ClassName] = Field(
        [], max_length=10_000, description="Exclude the rows of these classes."
    )
    merge_classes: dict[ClassName, ClassName] = Field(
        {},
        max_length=10_000,
        description="Maps old class names to new ones. Classes with the same new name are merged.",
    )
    allow_confounding: bool = Field(
        False,
        description="Train although the batch determines the class. The model is then marked as "
        "confounded.",
    )
    operating_point: OperatingPointTarget | None = Field(
        None,
        description="Predict `positive_class` above a threshold that is chosen, inside the folds, "
        "for a target specificity or sensitivity.",
    )

    @property
    def is_balanced(self) -> bool:
        return self.params.class_weight == "balanced"

    @field_validator("params", mode="before")
    @classmethod
    def _parse_method_params(cls, value: object, info: ValidationInfo) -> PanelParams:
        if "method" not in info.data:  # `method` is invalid; report only that error
            return _PARAMS_TYPES["auto"]()
        if isinstance(value, BaseModel):
            value = value.model_dump(exclude_unset=True)
        return _PARAMS_TYPES[info.data["method"]].model_validate({} if value is None else value)

    @field_validator("evaluation", mode="before")
    @classmethod
    def _replace_null_evaluation(cls, value: object) -> object:
        return {} if value is None else value


class RestrictedPlan(Plan):
    """A plan whose panel is drawn only from the columns with the given ranks, in each fit."""

    column_ranks: list[int]  # ascending indices into the result of `rank_panel_columns`


def count_units(labels: Sequence[str], groups: Sequence[str] | None) -> Counter[str]:
    """Count the independent units of each class: its groups or, without groups, its rows."""
    if groups is None:
        return Counter(labels)
    return Counter(label for label, _ in dict.fromkeys(zip(labels, groups, strict=True)))


def count_folds(evaluation: EvaluationPlan, unit_counts: Counter[str]) -> int:
    """Return `evaluation.folds`, or a default that puts at least two classes in every test set."""
    if evaluation.folds:
        return evaluation.folds
    second_largest_count = sorted(unit_counts.values())[-2]
    return min(DEFAULT_FOLDS, second_largest_count)


def validate_plan(
    plan: Plan,
    labels: Sequence[str] | None,
    groups: Sequence[str] | None,
    n_features: int,
    batch: Annotation | None = None,
) -> list[Notice]:
    """Raise InputError if `plan` cannot run on the dataset; otherwise return any warnings."""
    if labels is None:
        raise InputError("The dataset has no labels. Upload it again with `label` or `labels`.")
    if n_features < 1:
        raise InputError("The dataset has no features. Upload one with columns besides the label.")
    _check_class_names(plan, set(labels))
    rows, mapped_labels = apply_class_mapping(labels, plan.exclude_classes, plan.merge_classes)
    mapped_groups = None if groups is None else [groups[row] for row in rows]
    unit_counts = count_units(mapped_labels, mapped_groups)
    _check_class_count(unit_counts)
    _check_positive_class(plan.operating_point, unit_counts)
    unit_name = "sample" if groups is None else "group"
    n_folds = max(2, count_folds(plan.evaluation, unit_counts))
    warnings = _check_rare_classes(plan.evaluation, n_folds, unit_counts, unit_name)
    if plan.evaluation.folds is None and n_folds != DEFAULT_FOLDS:
        message = (
            f"The classes have too few {unit_name}s for {DEFAULT_FOLDS} folds, so {n_folds} are "
            f"used. The scores have a high variance; add {unit_name}s before relying on them."
        )
        warnings.append(Notice(code="fewer_folds", message=message))
    if batch is not None:
        batches = [batch.values[row] for row in rows]
        table = CrossTable.from_samples(batch.name, batches, mapped_labels, mapped_groups)
        warnings += check_confounding(table, plan.allow_confounding)
    max_features = plan.params.max_features
    if max_features is not None and max_features > n_features:
        message = (
            f"max_features is {max_features:,}, but the dataset has only {n_features:,} features, "
            "so all of them are used."
        )
        warnings.append(Notice(code="panel_is_everything", message=message))
    return warnings


def _check_class_names(plan: Plan, dataset_classes: set[str]) -> None:
    mapping = plan.merge_classes
    new_names = set(mapping.values())
    for parameter, unknown_names in (
        ("merge_classes", mapping.keys() - dataset_classes),
        ("exclude_classes", set(plan.exclude_classes) - dataset_classes - new_names),
    ):
        if unknown_names:
            raise InputError(
                f"{parameter} names {format_names(sorted(unknown_names))}, which the dataset does "
                f"not have. Its classes are {format_names(sorted(dataset_classes), 30)}."
            )
    blank_mappings = [old_name for old_name, new_name in mapping.items() if not new_name.strip()]
    if blank_mappings:
        raise InputError(
            f"merge_classes maps {format_names(blank_mappings)} to a blank name. Set a new name "
            "that is not blank."
        )
    chained_names = sorted(name for name in new_names if mapping.get(name, name) != name)
    if chained_names:
        raise InputError(
            f"merge_classes has {format_names(chained_names)} as both an old and a new name. "
            "Map each old name directly to its final name."
        )


def _check_class_count(unit_counts: Counter[str]) -> None:
    if len(unit_counts) < 2:
        subject = (
            f"Only one class, {format_names(list(unit_counts))}," if unit_counts else "No class"
        )
        raise InputError(
            f"{subject} remains for training; at least two are required. "
            "Check the label column, exclude_classes and merge_classes."
        )
    check_class_limit(len(unit_counts))


def _check_positive_class(target: OperatingPointTarget | None, unit_counts: Counter[str]) -> None:
    if target is not None and target.positive_class not in unit_counts:
        raise InputError(
            f"operating_point.positive_class is {format_names([target.positive_class])}, which is "
            f"not a class of this job. Set it to one of {format_names(sorted(unit_counts), 30)}."
        )


def _check_rare_classes(
    evaluation: EvaluationPlan, n_folds: int, unit_counts: Counter[str], unit_name: str
) -> list[Notice]:
    """Warn about classes with fewer units than `n_folds`, or raise if the plan cannot run."""
    rare_classes = [name for name, count in unit_counts.items() if count < n_folds]
    if not rare_classes:
        return []
    rare_classes.sort(key=lambda name: (unit_counts[name], name))
    min_count = unit_counts[rare_classes[0]]
    cause = (
        f"Too few {unit_name}s for {n_folds} folds in class {format_names(rare_classes)} "
        f"({format_names(rare_classes[:1])} has {min_count})."
    )
    remedy = f"add {unit_name}s, or use exclude_classes or merge_classes"
    if sum(count > 1 for count in unit_counts.values()) < 2:
        raise InputError(
            f"{cause} Cross-validation requires two classes of at least two {unit_name}s each: "
            f"{remedy}."
        )
    if evaluation.folds and min_count > 1:
        raise InputError(f"{cause} Set evaluation.folds to {min_count} or omit it, {remedy}.")
    if evaluation.folds:
        raise InputError(f"{cause} Omit evaluation.folds, {remedy}.")
    message = (
        f"{cause} Such classes remain in the model and in the scores, but their scores are "
        f"unreliable. A class with one {unit_name} is absent from the training rows when it is "
        "tested, so it counts as misclassified and is excluded from the AUC. To avoid this, "
        f"{remedy}."
    )
    return [Notice(code="rare_classes", message=message)]
