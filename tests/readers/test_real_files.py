"""Unmodified public data files, uploaded to a running server."""

import numpy as np
import pandas as pd
import pytest

from tests.api_helpers import parse_response, train_over_http

GOLUB_TRAIN_FILES = ("data_set_ALL_AML_train.csv", "actual.csv")
GOLUB_TEST_FILES = ("data_set_ALL_AML_independent.csv", "actual.csv")
MICE_FILES = ("Data_Cortex_Nuclear.csv",)
LIVER_FILES = ("GSE14520-GPL571_series_matrix.txt.gz",)
# (file names, sample count, feature count, sizes of the four largest classes)
UPLOAD_CASES = [
    (GOLUB_TRAIN_FILES, 38, 7129, [27, 11]),
    (GOLUB_TEST_FILES, 34, 7129, [20, 14]),
    (("all_aml_train.gct", "all_aml_train.cls"), 38, 7129, [27, 11]),
    (MICE_FILES, 1080, 77, [150, 150, 135, 135]),
    (("GastricCancer_NMR.xlsx",), 140, 149, [43, 40, 40, 17]),
    (("SRP029880.raw_counts.tsv", "SRP029880.colData.tsv"), 10, 19719, [5, 5]),
    (("COREAD_CMS13_gex.csv", "COREAD_CMS13_subtypes.csv"), 121, 500, [61, 60]),
    (LIVER_FILES, 43, 22268, [22, 19, 1, 1]),
    (("coffee_classification.csv",), 70, 601, [10, 10, 10, 10]),
    (("dna.scale",), 2000, 180, [1051, 485, 464]),
    (("langid.collection.train.vector.ig0.arff",), 27000, 16840, [9000] * 3),
    (("langid.collection.test.vector.ig0.arff",), 3000, 16840, [1000] * 3),
    (("credit.g.arff",), 1000, 20, [700, 300]),
    (("diabetes.arff",), 768, 8, [500, 268]),
    (("ecoli.arff",), 336, 7, [143, 77, 52, 35]),
    (("glass.arff",), 214, 9, [76, 70, 29, 17]),
    (("ionosphere.arff",), 351, 34, [225, 126]),
    (("sonar.arff",), 208, 60, [111, 97]),
    (("soybean.arff",), 683, 35, [92, 91, 91, 88]),
    (("vehicle.arff",), 846, 18, [218, 217, 212, 199]),
]


@pytest.fixture(scope="module")
def data_directory(real_data):
    return real_data / "files"


@pytest.fixture(scope="module")
def client(data_directory, sqlite_server):
    return sqlite_server.client


@pytest.fixture(scope="module")
def upload_dataset(client, data_directory):
    def post_files(file_names):
        parts = {
            part: (data_directory / name).read_bytes()
            for part, name in zip(("file", "labels"), file_names, strict=False)
        }
        fields = {"label": "class"} if file_names == MICE_FILES else {}
        return parse_response(client.post("/v1/datasets", files=parts, data=fields), 201)

    return post_files


@pytest.mark.parametrize("case", UPLOAD_CASES, ids=lambda case: case[0][0])
def test_upload_unmodified_file(upload_dataset, case):
    dataset = upload_dataset(case[0])
    class_sizes = sorted(dataset["classes"].values(), reverse=True)[:4]
    assert (dataset["n_samples"], dataset["n_features"], class_sizes) == case[1:]
    assert dataset["reading"]["batch"] is None


def test_golub_prediction_accuracy_matches_evaluation(client, upload_dataset, data_directory):
    model_id = train_over_http(client, upload_dataset(GOLUB_TRAIN_FILES)["id"])
    content = (data_directory / GOLUB_TEST_FILES[0]).read_bytes()
    response = parse_response(
        client.post(f"/v1/models/{model_id}/predict", files={"file": content})
    )
    true_labels = pd.read_csv(data_directory / "actual.csv", dtype=str).set_index("patient")[
        "cancer"
    ]
    assert response["ids"][:5] == ["39", "40", "42", "47", "48"]
    accuracy = np.mean(true_labels[response["ids"]] == response["predictions"])
    request_body = {"dataset_id": upload_dataset(GOLUB_TEST_FILES)["id"]}
    scores = parse_response(
        client.post(f"/v1/models/{model_id}/evaluations", json=request_body), 201
    )
    assert scores["accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.8


def test_mice_cross_validation_grouped_by_mouse(client, upload_dataset):
    dataset = upload_dataset(MICE_FILES)
    assert dataset["reading"]["grouping"]["n_groups"] == 72
    assert dataset["reading"]["left_out"][0]["names"] == [
        "Genotype",
        "Treatment",
        "Behavior",
        "label",
    ]
    model_id = train_over_http(
        client, dataset["id"], params={"n_estimators": 50}, evaluation={"repeats": 1}
    )
    # Without grouping, replicates of one mouse leak across folds and accuracy is 0.99.
    assert 0.45 < parse_response(client.get(f"/v1/models/{model_id}/metrics"))["accuracy"] < 0.85


def test_liver_paired_tissues_grouped_by_patient(upload_dataset):
    dataset = upload_dataset(LIVER_FILES)
    assert (dataset["label"], dataset["reading"]["grouping"]["n_groups"]) == ("Tissue", 24)
    assert "similar_classes" in [warning["code"] for warning in dataset["warnings"]]


def test_golub_values_match_pandas(read_table, data_directory):
    samples = read_table(
        *((data_directory / name).read_bytes() for name in GOLUB_TEST_FILES)
    ).samples
    expected = pd.read_csv(data_directory / GOLUB_TEST_FILES[0], index_col=1).loc[
        samples.columns.names, samples.ids
    ]
    np.testing.assert_array_equal(samples.values, expected.T)


def test_mice_values_match_pandas(read_table, data_directory):
    samples = read_table((data_directory / MICE_FILES[0]).read_bytes(), label="class").samples
    expected = pd.read_csv(data_directory / MICE_FILES[0])[samples.columns.names]
    np.testing.assert_array_equal(samples.values, expected.to_numpy(np.float32))
