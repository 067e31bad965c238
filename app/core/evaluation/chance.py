"""The one rule for "better than chance", shared by the API, the report and the command line."""

from widefold.schemas.base import Notice
from widefold.schemas.metrics import Metrics
from widefold.schemas.scores import Scores


def get_chance_scores(metrics: Metrics) -> Scores:
    """Return the scores of always predicting the largest class among the scored samples.

    The training majority can be a cohort's minority, which would be too weak a baseline. With
    batches, return the scores of the batch alone, which are at least as high.
    """
    if metrics.baselines.batch:
        return metrics.baselines.batch
    class_sizes = _get_class_sizes(metrics)
    return Scores(
        accuracy=max(class_sizes) / sum(class_sizes),
        balanced_accuracy=1 / len(class_sizes),
        auc=metrics.baselines.majority.auc,
    )


def is_accuracy_above_chance(metrics: Metrics) -> bool:
    return metrics.intervals.accuracy.low > get_chance_scores(metrics).accuracy


def is_balanced_accuracy_above_chance(metrics: Metrics) -> bool:
    return metrics.intervals.balanced_accuracy.low > get_chance_scores(metrics).balanced_accuracy


def is_above_chance(metrics: Metrics) -> bool:
    """Return whether the 95% interval of accuracy or of balanced accuracy is above chance.

    An operating point trades both away, so then the interval of the AUC counts too. The result is
    never true for samples of one class, on which a constant prediction scores 100%.
    """
    auc_interval, chance_auc = metrics.intervals.auc, get_chance_scores(metrics).auc
    if metrics.operating_point and auc_interval and auc_interval.low > (chance_auc or 0.5):
        return True
    return is_accuracy_above_chance(metrics) or is_balanced_accuracy_above_chance(metrics)


def add_chance_warning(metrics: Metrics) -> Metrics:
    """Return `metrics`, with a `not_above_chance` warning unless they are above chance."""
    if is_above_chance(metrics):
        return metrics
    if len(_get_class_sizes(metrics)) == 1:
        message = (
            "All samples belong to one class, so a constant prediction scores 100% and these "
            "samples cannot show that the model is better than chance. Add samples of the other "
            "classes."
        )
    else:
        interval = metrics.intervals.balanced_accuracy
        message = (
            f"The 95% interval of the balanced accuracy is {interval.low:.0%} to "
            f"{interval.high:.0%} and the chance level is "
            f"{get_chance_scores(metrics).balanced_accuracy:.0%}, so these samples do not show "
            "that the model is better than chance. Test it on more samples before relying on it."
        )
    warning = Notice(code="not_above_chance", message=message)
    return metrics.model_copy(update={"warnings": [*metrics.warnings, warning]})


def _get_class_sizes(metrics: Metrics) -> list[int]:
    return [scores.support for scores in metrics.per_class.values() if scores.support]
