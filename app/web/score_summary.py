"""The sentences that summarize a model's metrics in the report and on the command line."""

from app.core.errors import format_names
from app.core.evaluation.chance import (
    get_chance_scores,
    is_above_chance,
    is_accuracy_above_chance,
    is_balanced_accuracy_above_chance,
)
from app.web.formatting import format_percent, format_percent_interval
from widefold.schemas.metrics import Metrics
from widefold.schemas.scores import Scores

LOW_RECALL_THRESHOLD = 0.5
MAX_LISTED_CLASSES = 3


def get_scores_by_classifier(metrics: Metrics) -> dict[str, Scores]:
    """Return the scores of the model and of its baselines, keyed by display name."""
    scores: dict[str, Scores] = {"This model": metrics}
    if metrics.baselines.linear:
        scores["Linear classifier"] = metrics.baselines.linear
    scores["Batch alone" if metrics.baselines.batch else "Largest class"] = get_chance_scores(
        metrics
    )
    return scores


def format_headline(metrics: Metrics) -> str:
    accuracy_clause = f"on {format_percent(metrics.accuracy)} of samples it had not seen."
    if metrics.confounded:
        return f"Confounded with the training batch: right {accuracy_clause}"
    if is_above_chance(metrics):
        return f"Right {accuracy_clause}"
    return f"Not clearly better than guessing: right {accuracy_clause}"


def format_interpretation(metrics: Metrics) -> str:
    """Compare the model with its baselines. Only differences outside the 95% interval count."""
    if metrics.confounded and metrics.source == "cross_validation":
        return (
            "The batch determines the class, so the batch alone can explain this score. It does "
            "not show that the classes can be told apart."
        )
    accuracy_interval = format_percent_interval(metrics.intervals.accuracy)
    sentences = (
        f"On new samples like these, expect {accuracy_interval}.",
        _describe_chance_comparison(metrics),
        _describe_linear_comparison(metrics),
        _describe_low_recall_classes(metrics),
    )
    return " ".join(sentence for sentence in sentences if sentence)


def _describe_chance_comparison(metrics: Metrics) -> str:
    chance_accuracy = get_chance_scores(metrics).accuracy
    if chance_accuracy == 1:
        return (
            "All of these samples belong to one class, so always naming that class scores 100.0% "
            "and they cannot show that the classes can be told apart."
        )
    strategy = (
        "guessing from the batch" if metrics.baselines.batch else "always naming the largest class"
    )
    baseline = f"{strategy} ({format_percent(chance_accuracy)})"
    if is_accuracy_above_chance(metrics):
        return f"That beats {baseline}."
    clause = f"That is not clearly better than {baseline}"
    if is_balanced_accuracy_above_chance(metrics):
        return f"{clause}, though it is once every class counts equally (balanced accuracy)."
    if is_above_chance(metrics):
        return f"{clause}, because of the operating point; the area under the ROC curve is."
    return f"{clause}, so these data do not show that the classes can be told apart."


def _describe_linear_comparison(metrics: Metrics) -> str:
    linear_scores = metrics.baselines.linear
    if linear_scores is None or metrics.operating_point:  # a threshold trades accuracy away
        return ""
    interval = metrics.intervals.accuracy
    clause = f"A plain linear classifier scores {format_percent(linear_scores.accuracy)}"
    if linear_scores.accuracy < interval.low:
        return f"{clause}, below this range."
    if linear_scores.accuracy > interval.high:
        return f"{clause}, above this range: try another method."
    return f"{clause}, within this range."


def _describe_low_recall_classes(metrics: Metrics) -> str:
    """List the classes with low recall, which a high overall accuracy does not reveal."""
    class_names = [
        name
        for name, scores in metrics.per_class.items()
        if scores.recall is not None and scores.recall < LOW_RECALL_THRESHOLD
    ]
    if not class_names or not is_above_chance(metrics):
        return ""
    return f"It misses most samples of {format_names(class_names, MAX_LISTED_CLASSES)}."
