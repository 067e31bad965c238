"""The console in Chromium, against a server that requires an API key."""

import csv
import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.core.simulated_data import make_study_frame
from tests.example_data import encode_csv
from tests.status_helpers import MIXED_STATUSES
from tests.web.sample_data import (
    CLASS_NAMES,
    FEATURE_NAMES,
    HTML_INJECTION,
    make_samples,
    write_mixed_samples,
    write_samples,
    write_samples_without_first_feature,
)
from widefold import Client

DATA_FILENAME = "<b>腫瘍 'x' $(touch y).csv"
MAX_TAB_PRESSES = 80


@pytest.fixture(scope="module")
def client(authenticated_server):
    with Client(authenticated_server.url, authenticated_server.api_key) as client:
        yield client


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("console") / DATA_FILENAME)


@pytest.fixture(scope="module")
def model(client, data_path):
    return client.train(client.upload(data_path).id, method="srf", name=HTML_INJECTION)


@pytest.fixture
def open_route(page, authenticated_server):
    page.add_init_script(
        f"sessionStorage.setItem('widefold-key', '{authenticated_server.api_key}')"
    )
    return lambda route: page.goto(f"{authenticated_server.url}/#/{route}")


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def find_link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def find_card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def drop_file(page, zone_title, path):
    transfer = page.evaluate_handle(
        """([name, text]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], name));
            return transfer;
        }""",
        [path.name, path.read_text()],
    )
    drop_zone = page.locator(".drop-zone", has_text=zone_title)
    drop_zone.dispatch_event("drop", {"dataTransfer": transfer})


def download_file(page, button_name):
    with page.expect_download() as download_info:
        find_button(page, button_name).click()
    return download_info.value.path()


def submit_api_key(page, api_key):
    page.get_by_label("API key").fill(api_key)
    page.keyboard.press("Enter")


def focus_with_tab_key(page, control):
    expect(control).to_be_visible()
    for _ in range(MAX_TAB_PRESSES):
        if control.evaluate("(node) => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"{control} has no focus after {MAX_TAB_PRESSES} presses of the Tab key.")


def test_upload_train_predict_and_serve(page, authenticated_server, data_path, tmp_path):
    page.goto(authenticated_server.url)
    for api_key, expected_text in (
        ("wrong", "API key"),
        (authenticated_server.predict_key, "only"),
    ):
        submit_api_key(page, api_key)
        expect(page.get_by_role("alert")).to_contain_text(expected_text)
    submit_api_key(page, authenticated_server.api_key)

    drop_file(page, "Data file", data_path)
    reading_card = find_card(page, "How it was read")
    for expected_text in ("Samples45", "Features40", *CLASS_NAMES, FEATURE_NAMES[0]):
        expect(reading_card).to_contain_text(expected_text)
    page.get_by_label("Leave out").fill("gene 0\ngene 1")
    find_button(page, "Read again").click()
    expect(reading_card).to_contain_text("Features38")
    find_button(page, "Save and continue").click()
    expect(page.locator("h1")).to_have_text(DATA_FILENAME)

    for model_count, method in enumerate(("Stratified", "Redundancy"), 1):
        page.get_by_role("radio", name=method).check()
        find_button(page, "Train").click()
        expect(find_card(page, "Compare models").locator("tbody tr")).to_have_count(model_count)
    find_link(page, "Open the result").first.click()
    expect(page.locator("#score")).to_contain_text("samples it had not seen")
    expect(page.locator("#features")).to_contain_text(FEATURE_NAMES[0])
    assert page.locator("main script, img[src=x], main i:not(li i)").count() == 0
    assert "Piao" in download_file(page, "Download report").read_text()
    assert len(download_file(page, "Download all features").read_text().splitlines()) == 39

    find_link(page, "Predict").click()
    drop_file(page, "New samples", write_samples(tmp_path / "new.csv", 6, seed=1))
    ids, labels, _ = make_samples(6, seed=1)
    expect(find_card(page, "Predictions").locator("tbody td:first-child")).to_have_text(ids)
    expect(find_card(page, "Predictions").locator("tbody .name-badge")).to_have_text(labels)
    downloaded_csv = download_file(page, "Download predictions").read_text()
    predicted_labels = [row["prediction"] for row in csv.DictReader(downloaded_csv.splitlines())]
    assert predicted_labels == [CLASS_NAMES[0], "'=1+1", CLASS_NAMES[2]] * 2

    find_link(page, "Use from code").click()
    page.get_by_label("Alias").fill("served")
    find_button(page, "Assign").click()
    expect(page.locator("pre").first).to_contain_text("/served/")
    find_button(page, "Copy: curl").click()
    command = page.evaluate("navigator.clipboard.readText()")
    assert authenticated_server.api_key not in command
    environment = os.environ | {
        "WIDEFOLD_KEY": authenticated_server.api_key,
        "no_proxy": "127.0.0.1",
    }
    output = subprocess.check_output(
        ["bash", "-c", command], cwd=tmp_path, env=environment, text=True
    )
    assert f"\ufeff{output}" == downloaded_csv

    find_button(page, "Forget key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_example_workflow_is_keyboard_accessible(page, open_route):
    open_route("datasets")
    for control in (
        find_button(page, "Try an example"),
        find_button(page, "Save and continue"),
        find_button(page, "Train"),
        find_link(page, "Open the result"),
    ):
        focus_with_tab_key(page, control)
        page.keyboard.press("Enter")
    expect(page.locator("#features")).to_contain_text("worst perimeter")
    focus_with_tab_key(page, find_link(page, "Predict"))
    page.keyboard.press("Enter")
    focus_with_tab_key(page, page.get_by_label("New samples"))


def test_ambiguous_sample_sheet_prompts_for_label_column(page, open_route, tmp_path):
    ids, labels, values = make_samples()
    matrix_path = tmp_path / "genes.csv"
    sheet_path = tmp_path / "sheet.csv"
    rows = [[name, *row] for name, row in zip(FEATURE_NAMES, values.T.tolist(), strict=True)]
    matrix_path.write_bytes(encode_csv([["gene", *ids], *rows]))
    rows = [[sample_id, labels[index], "ab"[index % 2]] for index, sample_id in enumerate(ids)]
    sheet_path.write_bytes(encode_csv([["sample", "<u>種類", "<u>場所"], *reversed(rows)]))
    open_route("datasets")
    page.get_by_label("Data file").set_input_files([sheet_path, matrix_path])
    find_button(page, "<u>種類").click()
    for expected_text in ("samples in columns", "matched by id", "Classes3"):
        expect(find_card(page, "How it was read")).to_contain_text(expected_text)


def test_job_progress_reload_and_cancellation(page, open_route, client, model):
    open_route(f"datasets/{model.dataset_id}")
    page.get_by_text("Name and validation").click()
    page.get_by_label("Label shuffles").fill("1000")
    page.get_by_label("Repeats").fill("20")
    find_button(page, "Train").click()
    expect(page.locator(".job")).to_contain_text("% ·")
    page.reload()
    find_button(page, "Cancel").click()
    expect(page.locator(".job")).to_contain_text("Submit a new job to train again")
    assert client.jobs(dataset_id=model.dataset_id).items[0].status == "cancelled"


def test_error_messages_include_remedy(page, open_route, model, tmp_path):
    open_route("datasets")
    empty_path = tmp_path / "empty.csv"
    empty_path.touch()
    drop_file(page, "Data file", empty_path)
    expect(page.get_by_role("alert")).to_contain_text("empty")

    open_route(f"datasets/{model.dataset_id}")
    page.get_by_text("Leave out or merge classes").click()
    for name in CLASS_NAMES[:2]:
        page.get_by_label(f"Use {name}").uncheck()
    find_button(page, "Train").click()
    expect(page.get_by_role("alert")).to_contain_text("Only one class")

    open_route(f"models/{model.id}/predict")
    incomplete_path = write_samples_without_first_feature(tmp_path / "incomplete.csv")
    drop_file(page, "New samples", incomplete_path)
    expect(page.get_by_role("alert")).to_contain_text(FEATURE_NAMES[0])
    page.get_by_label("Fill in missing features").check()
    expect(find_card(page, "Predictions").locator("tbody tr")).to_have_count(3)

    open_route("models/mdl_missing")
    expect(find_card(page, "Not found")).to_contain_text("See all models")
    page.route("**/v1/**", lambda route: route.abort())
    find_link(page, "Jobs").click()
    expect(page.get_by_role("alert")).to_contain_text("Check that it is running")


def test_empty_collections_show_hint(page, open_route):
    page.route(
        "**/v1/**", lambda request_route: request_route.fulfill(json={"total": 0, "items": []})
    )
    hints_by_route = {
        "datasets": "Drop a file",
        "models": "Add a dataset",
        "jobs": "Open a dataset",
    }
    for route, expected_text in hints_by_route.items():
        open_route(route)
        expect(page.locator(".empty-state")).to_contain_text(expected_text)


def test_dataset_list_pagination(page, open_route, client, data_path):
    for number in range(21):
        client.upload(data_path, name=f"copy {number}")
    open_route("datasets")
    expect(page.locator("tbody a").first).to_have_text("copy 20")
    find_button(page, "Next").click()
    expect(page.locator("tbody a").first).to_have_text("copy 0")


def test_model_evaluate_export_import_and_delete(page, open_route, client, model, tmp_path):
    cohort = client.upload(write_samples(tmp_path / "cohort.csv", 12, seed=2))
    open_route(f"models/{model.id}/validate")
    page.get_by_label("Cohort").select_option(cohort.id)
    find_button(page, "Score").click()
    expect(page.locator("tbody")).to_contain_text("100.0%")

    export_path = download_file(page, "Export model")
    initial_model_count = client.models().total
    find_link(page, "Models").first.click()
    page.get_by_label("Model file").set_input_files(export_path)
    expect(page.locator("#methods")).to_contain_text(model.data_hash)
    assert client.models().total == initial_model_count + 1
    find_button(page, "Delete").click()
    find_button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator("h1")).to_have_text("Models")
    assert client.models().total == initial_model_count


def test_alias_reassignment_requires_confirmation(page, open_route, client, model):
    other_model = client.train(model.dataset_id, method="srf", params={"n_estimators": 20})
    client.set_alias("live", other_model.id)
    open_route(f"models/{model.id}/serve")
    page.get_by_label("Alias").fill("live")
    find_button(page, "Assign").click()
    expect(page.get_by_role("dialog")).to_contain_text("points to another model")
    assert client.model("live").id == other_model.id
    find_button(page, "Move").click()
    expect(page.locator(".name-badge")).to_have_text("live")
    assert client.model("live").id == model.id


def test_alias_input_validates_name_pattern(page, open_route, model):
    open_route(f"models/{model.id}/serve")
    alias_input = page.get_by_label("Alias")
    validity_by_name = {
        "v1.2_b-3": True,
        "a" * 100: True,
        "a" * 101: False,
        "-a": False,
        "a b": False,
    }
    for name, expected in validity_by_name.items():
        alias_input.fill(name)
        assert alias_input.evaluate("(input) => input.checkValidity()") == expected, name


def test_training_form_submits_all_parameter_types(page, open_route, client, model):
    open_route(f"datasets/{model.dataset_id}")
    page.get_by_role("radio", name="Redundancy").check()
    page.get_by_text("Method parameters").click()
    page.get_by_label("Panel size").fill("5")
    page.get_by_label("C", exact=True).fill("1, 4")
    page.get_by_label("Voters").fill("all")
    page.get_by_label("Class weight").select_option("balanced")
    page.get_by_label("Log transform").check()
    page.get_by_label("Normalization").select_option("none")
    find_button(page, "Train").click()
    expect(find_link(page, "Open the result")).to_be_visible()
    assert client.jobs().items[0].normalization == "none"
    assert client.jobs().items[0].params == {
        "max_features": 5,
        "C": [1, 4],
        "voters": "all",
        "class_weight": "balanced",
        "log_transform": True,
    }


def test_confounded_training_with_operating_point(page, open_route, client):
    frame = make_study_frame([[20, 0], [0, 20]])
    dataset = client.upload(frame, label="label")
    open_route(f"datasets/{dataset.id}")
    page.get_by_role("radio", name="Stratified").check()
    find_button(page, "Train").click()
    expect(page.get_by_role("alert")).to_contain_text("determines the class")
    page.get_by_text("Name and validation").click()
    page.get_by_label("Allow confounding").check()
    page.get_by_text("Operating point", exact=True).click()
    page.get_by_label("Positive class").fill("B")
    page.get_by_label("Specificity").fill("0.9")
    find_button(page, "Train").click()
    expect(page.locator(".status-confounded")).to_be_visible()
    assert client.models(dataset_id=dataset.id).items[0].operating_point.specificity == 0.9


def test_pages_fit_mobile_viewport_and_label_controls(page, open_route, model, data_path):
    page.set_viewport_size({"width": 360, "height": 740})
    titles_by_route = {
        f"datasets/{model.dataset_id}": "Compare models",
        "models": "All models",
        "jobs": "All jobs",
        f"models/{model.id}": "Class by class",
        f"models/{model.id}/validate": "Score an external cohort",
        f"models/{model.id}/serve": "Call this model",
        f"models/{model.id}/predict": "Predict a new cohort",
        "datasets": "Add a dataset",
    }
    for route, title in titles_by_route.items():
        open_route(route)
        expect(find_card(page, title)).to_be_visible()
        if route.endswith(("datasets", "predict")):
            page.locator("[type=file]").first.set_input_files(data_path)
            expect(page.locator(".statistic-grid")).to_be_visible()
        page.locator("details").evaluate_all(
            "(nodes) => nodes.forEach((node) => (node.open = true))"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, route
        unlabeled_count = page.locator("input, select, textarea").evaluate_all(
            "(nodes) => nodes.filter((node) => !node.labels.length && !node.ariaLabel).length"
        )
        assert unlabeled_count == 0, route


def test_predict_and_validate_show_statuses(page, open_route, client, model, tmp_path):
    path = write_mixed_samples(tmp_path / "mixed.csv")
    open_route(f"models/{model.id}/predict")
    drop_file(page, "New samples", path)
    card = find_card(page, "Predictions")
    expect(card.locator(".status-badge")).to_have_text(MIXED_STATUSES)
    expect(card.locator("tbody .name-badge")).to_have_count(2)
    expect(card).to_contain_text("Rejected2")
    page.get_by_label("Classify rejected samples").check()
    expect(card.locator("tbody .name-badge")).to_have_count(4)
    page.get_by_label("Absent features").select_option("zero")
    drop_file(page, "New samples", write_samples_without_first_feature(tmp_path / "partial.csv"))
    expect(card).to_contain_text("set to zero")

    cohort = client.upload(path)
    find_link(page, "Validate").click()
    page.get_by_label("Cohort").select_option(cohort.id)
    page.get_by_label("Classify rejected samples").check()
    find_button(page, "Score").click()
    first_row = page.locator("tbody tr", has_text="mixed.csv")
    expect(first_row.locator(".status-badge")).to_have_text(["1 shifted", "2 rejected"])
    expect(first_row).to_contain_text("because force is set")


def test_unlabeled_cohort_is_saved_and_adapts_model(page, open_route, model, tmp_path):
    path = tmp_path / "site.csv"
    path.write_bytes(encode_csv([FEATURE_NAMES, *make_samples(30, seed=4)[2].tolist()]))
    open_route("datasets")
    drop_file(page, "Data file", path)
    find_button(page, "Save without classes").click()
    expect(page.locator("h1")).to_have_text("site.csv")

    open_route(f"models/{model.id}/adapt")
    page.get_by_label("Reference samples").select_option(label="site.csv")
    page.get_by_label("Model name").fill("Site B")
    find_button(page, "Adapt").click()
    expect(page.get_by_role("alert")).to_contain_text("has no labels")
    page.get_by_text("Class proportions of").click()
    for class_name in CLASS_NAMES:
        page.get_by_label(f"Percentage of {class_name}").fill("33.3")
    page.get_by_label("Absent features are zeros").check()
    with page.expect_response("**/adaptations") as response_info:
        find_button(page, "Adapt").click()
    assert response_info.value.json()["absent_features"] == "zero"
    find_link(page, "Site B").click()
    expect(page.locator("#score")).to_contain_text("scores are those of the training site")
    assert page.locator("#score").inner_text().count("training site") == 1
    page.get_by_role("link", name="Parent model").click()
    expect(page.locator("h1")).to_have_text(HTML_INJECTION)
