"""The feature section of the report."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from app.core import load_model
from tests.web.sample_data import HTML_INJECTION
from tests.web.test_report import extract_text, fit_model, render_html

LABELS = np.arange(60) % 2
VALUES = np.random.default_rng(0).normal(size=(60, 20)) + 1.5 * np.outer(LABELS, np.arange(20) < 3)


@pytest.fixture(scope="module")
def model():
    names = [f"{HTML_INJECTION}{index}" for index in range(20)]
    labels = np.array(["a", HTML_INJECTION])[LABELS].tolist()
    return fit_model(VALUES, labels, names, method="logistic", params={"max_features": 3})


def test_displayed_equation_gives_probabilities(model):
    html = render_html(model)
    assert HTML_INJECTION not in html
    table = re.search(r'aria-label="Coefficients".*?</table>', html, re.DOTALL)[0]
    intercept, *numbers = map(float, re.findall(r'<td class="numeric-cell">(.*?)<', table))
    columns = [int(name) for name in re.findall(r"(\d+)</bdi></td>", table)]
    logits = intercept + VALUES[:, columns] @ numbers[::2]
    result = model.classify_rows(np.float32(VALUES[:, sorted(columns)]), force=False)
    is_ok = np.array(result.statuses) == "ok"
    assert is_ok.sum() > 40
    expected = result.probabilities[is_ok, 1]
    np.testing.assert_allclose(1 / (1 + np.exp(-logits[is_ok])), expected, atol=1e-5)


def test_features_are_listed_if_no_class_can_be_compared(model):
    features = replace(model.features, high_in=np.full(20, -1, np.int32))
    text = extract_text(render_html(replace(model, features=features)), "features")
    assert "not in the panel" in text


def test_report_of_earlier_release_describes_its_stored_statistics(model):
    old_model = load_model(Path(__file__).parents[1] / "releases/0.1.0/rpe.widefold")
    old_text = extract_text(render_html(old_model), "features")
    assert "in standard deviations of all samples" in old_text
    assert "Substitutes" not in old_text
    assert "Cohen's d" in extract_text(render_html(model), "features")
