"""The HTML report, rendered from models that are trained in-process."""

import re
from base64 import b64decode
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest

from app.core.data.types import Annotation, Columns, Samples
from app.core.estimators.registry import METHODS
from app.core.training.pipeline import train_model
from app.core.training.plan import Plan
from app.web.formatting import format_percent
from app.web.report import render_report
from tests.core.simulated_data import make_batch_samples
from tests.web.sample_data import CLASS_NAMES, FEATURE_NAMES, HTML_INJECTION, make_samples
from widefold.schemas.base import Notice
from widefold.schemas.models import Adaptation
from widefold.schemas.normalization import NORMALIZATION_DESCRIPTIONS

SMALL_FOREST_PLAN = {"method": "srf", "params": {"n_estimators": 30}}


def fit_model(values, labels, names=None, ids=None, groups=None, **plan):
    names = names or [f"feature {index}" for index in range(values.shape[1])]
    ids = ids or [f"sample {index}" for index in range(len(values))]
    samples = Samples(np.float32(values), Columns(names), ids, list(labels), groups)
    return train_model(samples, Plan(**plan), n_jobs=1)


def render_html(model, name=None):
    return render_report(model, model_id="mdl_1", name=name, dataset_name=name)


def extract_text(html, section=None):
    if section:
        html = re.search(rf'<section id="{section}".*?</section>', html, re.DOTALL)[0]
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def extract_charts(html):
    matches = re.findall(r'base64,([^"]+)" alt="Chart: ([^"]+)"', html)
    return {title: ElementTree.fromstring(b64decode(svg)) for svg, title in matches}


@pytest.fixture(scope="module")
def model():
    """Return a model whose first training sample is mislabeled."""
    ids, labels, values = make_samples()
    evaluation = {"repeats": 2, "permutations": 2, "panel_curve": True}
    return fit_model(
        values, [CLASS_NAMES[1], *labels[1:]], FEATURE_NAMES, ids, evaluation=evaluation
    )


@pytest.fixture(scope="module")
def html(model):
    return render_html(model, HTML_INJECTION)


@pytest.fixture(scope="module")
def many_class_html():
    class_indices = np.arange(400) % 100
    values = np.random.default_rng(0).normal(size=(400, 100)) + 6 * np.eye(100)[class_indices]
    labels = [f"{'W' * 150} {class_index}" for class_index in class_indices]
    return render_html(fit_model(values, labels, **SMALL_FOREST_PLAN, evaluation={"folds": 2}))


def test_score_section_shows_interval_and_baselines(model, html):
    metrics = model.metrics
    score_text = extract_text(html, "score")
    interval = metrics.intervals.accuracy
    assert f"Right on {metrics.accuracy:.1%}" in score_text
    assert f"expect {interval.low:.1%} to {format_percent(interval.high)}" in score_text
    assert f"linear classifier scores {metrics.baselines.linear.accuracy:.1%}" in score_text
    assert "That beats always naming the largest class (35.6%)" in score_text


def test_report_contains_all_charts(html):
    assert list(extract_charts(html)) == [
        *("ROC curves", "Calibration", "Shuffled labels"),
        *("Informativeness", "Subsets of the partition", "Accuracy by panel size"),
    ]


def test_markers_are_grouped_by_class(html):
    groups = extract_text(html, "features").split("High in ")[1:]
    for class_index, label in enumerate(CLASS_NAMES):
        [group] = [group for group in groups if group.startswith(label)]
        assert FEATURE_NAMES[2 * class_index] in group


def test_mislabeled_sample_is_listed_first(model, html):
    expected_first_row = f"Wrong in {model.held_out[0].id} {CLASS_NAMES[1]} {CLASS_NAMES[0]}"
    assert expected_first_row in extract_text(html, "samples")


def test_methods_section_has_reproduction_details(model, html):
    methods_text = extract_text(html, "methods")
    for expected_text in ("2 repeats of stratified 5-fold", "Ye et al.", "Piao et al.", "Seed0"):
        assert expected_text in methods_text
    assert model.card.data_hash in methods_text
    assert f"numpy {np.__version__}" in methods_text


def test_warning_messages_are_html_escaped(model):
    notice = Notice(code="any", message=f"Set `ignore` to `{HTML_INJECTION}`.")
    card = model.card.model_copy(update={"warnings": [notice]})
    html = render_html(replace(model, card=card))
    assert f"Set ignore to `{HTML_INJECTION}`." in extract_text(html, "score")
    assert HTML_INJECTION not in html


def test_report_is_deterministic(model, html):
    assert render_html(model, HTML_INJECTION) == html


def test_noise_is_reported_as_chance_level():
    noise_model = fit_model(
        np.random.default_rng(0).normal(size=(40, 300)), "ab" * 20, **SMALL_FOREST_PLAN
    )
    html = render_html(noise_model)
    assert "Not clearly better than guessing" in extract_text(html, "score")
    assert noise_model.card.warnings[0].message.replace("`", "") in extract_text(html, "score")
    assert "do not take these for markers" in extract_text(html, "features")


def test_majority_class_accuracy_is_reported_as_chance_level():
    values = np.random.default_rng(0).normal(size=(100, 50))
    imbalanced_model = fit_model(values, ["rare"] * 6 + ["common"] * 94, **SMALL_FOREST_PLAN)
    assert imbalanced_model.metrics.accuracy > 0.85
    assert "Not clearly better than guessing" in extract_text(
        render_html(imbalanced_model), "score"
    )


def test_majority_baseline_is_at_least_largest_class_fraction(model):
    baselines = model.metrics.baselines
    weak_majority = baselines.majority.model_copy(update={"accuracy": 0.1})
    baselines = baselines.model_copy(update={"majority": weak_majority})
    metrics = model.metrics.model_copy(update={"baselines": baselines})
    assert "largest class (35.6%)" in extract_text(
        render_html(replace(model, metrics=metrics)), "score"
    )


@pytest.mark.parametrize("method", METHODS)
def test_report_for_minimal_dataset(method):
    minimal_model = fit_model(np.array([[1], [1.5], [3], [4]]), "aabb", method=method)
    assert "Informativeness" in extract_charts(render_html(minimal_model))


def test_report_for_singleton_class():
    _, labels, values = make_samples()
    html = render_html(fit_model(values, ["singleton", *labels[1:]], **SMALL_FOREST_PLAN))
    assert "singleton 1 0.0%" in extract_text(html, "classes")
    assert "It misses most samples of 'singleton'" in extract_text(html, "score")


def test_report_states_groups_panel_and_class_mapping():
    _, labels, values = make_samples()
    class_mapping = {
        "exclude_classes": [CLASS_NAMES[1]],
        "merge_classes": {CLASS_NAMES[2]: "tumour"},
    }
    groups = [f"mouse {index % 15}" for index in range(45)]
    panel_model = fit_model(
        values, labels, groups=groups, method="rpe", params={"max_features": 3}, **class_mapping
    )
    report_text = extract_text(render_html(panel_model))
    for expected_text in (
        "30 samples in 10 groups",
        "panel of 3",
        "=1+1 were left out",
        "counted as tumour",
    ):
        assert expected_text in report_text
    assert "algorithms. The model was limited" in report_text


def test_report_size_with_100_classes(many_class_html):
    assert "Confusion matrix" in extract_charts(many_class_html)
    assert "Most frequent confusions" in many_class_html
    assert len(many_class_html) < 500_000


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (360, "screen"), (680, "print")])
def test_report_fits_viewport(page, html, many_class_html, tmp_path, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    for report in (many_class_html, html):
        (tmp_path / "report.html").write_text(report)
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
    assert page.locator("h1").inner_text() == HTML_INJECTION
    assert page.locator("script, img[src=x]").count() == 0


def test_format_percent_does_not_round_up_to_100():
    assert [format_percent(fraction) for fraction in (0.9996, 1, None)] == [
        "99.9%",
        "100.0%",
        "n/a",
    ]


def test_report_describes_normalization_and_parent(model):
    name, description = list(NORMALIZATION_DESCRIPTIONS.items())[-1]
    adaptation = Adaptation(
        parent_id=HTML_INJECTION,
        data_hash="0",
        n_samples=3,
        class_counts=dict.fromkeys(CLASS_NAMES, 1),
        class_proportions=None,
        n_absent_features=2,
    )
    card = model.card.model_copy(update={"normalization": name, "adaptation": adaptation})
    html = render_html(replace(model, card=card))
    assert HTML_INJECTION not in html
    for section in ("score", "methods"):
        text = extract_text(html, section)
        assert f"{name} ({description})" in text
        assert f"Adapted from model {HTML_INJECTION}" in text
        assert "does not measure 2 of the parent's features" in text
        assert "scores are those of the training site" in text
    assert "Adapted" not in render_html(model)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, "In 1 feature whose missingness indicated a detection limit"),
        ({"preset": "paper"}, "applied. Missing values were imputed by the median"),
    ],
)
def test_methods_section_describes_missing_values(params, expected):
    values = np.random.default_rng(0).normal(size=(40, 10))
    values[:20, 0] = np.nan
    model = fit_model(
        values, "a" * 20 + "b" * 20, method="srf", params={"n_estimators": 10} | params
    )
    assert expected in extract_text(render_html(model), "methods")


@pytest.fixture(scope="module")
def study_model():
    samples = make_batch_samples([[40, 10], [10, 40]])
    batch = replace(samples.batch, name=HTML_INJECTION, values=[HTML_INJECTION] * 50 + [""] * 50)
    age = Annotation("age", "covariate", [str(row % 7) for row in range(100)], is_numeric=True)
    plan = Plan(
        **SMALL_FOREST_PLAN,
        operating_point={"positive_class": "B", "specificity": 0.9},
        evaluation={"permutations": 2},
    )
    return train_model(replace(samples, annotations=[batch, age]), plan)


def test_study_section_shows_operating_point_batches_and_covariates(study_model):
    html, metrics = render_html(study_model), study_model.metrics
    text = extract_text(html, "study")
    assert f"Sensitivity {format_percent(metrics.operating_point.sensitivity)}" in text
    left_out_accuracy = format_percent(metrics.batch.leave_one_batch_out.accuracy)
    assert f"Leave one batch out {left_out_accuracy}" in text
    assert "(no value) 10 A, 40 B" in text
    assert "the measurements add to 'age'" in text
    assert "Precision and recall" in extract_charts(html)
    assert HTML_INJECTION not in html


def test_methods_state_the_effective_size_and_the_permutation_statistic(study_model):
    text = extract_text(render_html(study_model), "methods")
    assert "effective sample size: Kish's size" in text
    assert "within batches, whose statistic was the balanced accuracy" in text
    assert "The final model was fitted on 40 samples" in text


def test_confounded_model_says_so_in_the_headline_and_the_methods():
    samples = make_batch_samples([[20, 0], [0, 20]])
    html = render_html(train_model(samples, Plan(**SMALL_FOREST_PLAN, allow_confounding=True)))
    assert extract_text(html, "score").startswith("Confounded with the training batch")
    assert "expect" not in extract_text(html, "score")
    assert "determined the class" in extract_text(html, "methods")
