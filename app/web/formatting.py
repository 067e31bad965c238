"""Display names and number formats for the console, the report and the command line."""

from app.core.estimators.registry import METHODS
from widefold.schemas.models import Adaptation
from widefold.schemas.normalization import NORMALIZATION_DESCRIPTIONS
from widefold.schemas.scores import Interval

FORMAT_TITLES = {
    "delimited": "Text",
    "spreadsheet": "Spreadsheet",
    "parquet": "Parquet",
    "arff": "ARFF",
    "libsvm": "LIBSVM",
    "gct": "GCT",
    "geo": "GEO series matrix",
    "numpy": "NumPy",
    "matlab": "MATLAB",
}


def get_method_title(method: str) -> str:
    return METHODS[method].title if method in METHODS else method


def format_normalization(name: str) -> str:
    """Return `name` with its description, which a name from a newer release lacks."""
    description = NORMALIZATION_DESCRIPTIONS.get(name)
    return f"{name} ({description})" if description else name


def format_adaptation(adaptation: Adaptation) -> str:
    """Return the sentences that name an adapted model's parent and qualify its scores."""
    if adaptation.class_proportions is None:
        references = format_count(adaptation.n_samples, "labelled reference sample")
    else:
        samples = format_count(adaptation.n_samples, "unlabelled sample")
        references = f"{samples} with stated class proportions"
    sentences = [f"Adapted from model {adaptation.parent_id} to another site, using {references}."]
    if adaptation.n_absent_features:
        sentences.append(
            f"That site does not measure {adaptation.n_absent_features:,} of the parent's features."
        )
    sentences.append("The scores are those of the training site, not of the new site.")
    return " ".join(sentences)


def format_percent(fraction: float | None, decimals: int = 1) -> str:
    """Format `fraction` as a percentage. A value below 1 is never rounded up to 100%."""
    if fraction is None:
        return "n/a"
    if fraction < 1:
        fraction = min(fraction, 1 - 0.1 ** (decimals + 2))
    return f"{fraction:.{decimals}%}"


def format_percent_interval(interval: Interval) -> str:
    return f"{format_percent(interval.low)} to {format_percent(interval.high)}"


def format_score(score: float | None) -> str:
    """Format an AUC or an F-measure. A value below 1 is never rounded up to 1.000."""
    if score is None:
        return "n/a"
    if score < 1:
        score = min(score, 0.999)
    return f"{score:.3f}"


def format_p_value(p_value: float) -> str:
    return "< 1e-300" if p_value < 1e-300 else f"{p_value:.2g}"


def format_integer(number: int) -> str:
    return f"{number:,}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural, such as "1 class" or "3 classes"."""
    if count == 1:
        return f"1 {noun}"
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural_suffix}"
