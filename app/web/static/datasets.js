// Dataset list page and dataset detail page.

import { createDeleteButton, createPaginatedList, getJson } from "./api.js";
import {
  createCard,
  createElement,
  createEmptyState,
  createIsolatedText,
  createLink,
  createMutedText,
  createTable,
  formatInteger,
  formatTimestamp,
  renderPageHeader,
} from "./dom.js";
import { renderActiveJobs } from "./jobs.js";
import { renderModelComparison } from "./models.js";
import { countClasses, renderDatasetSummary } from "./reading.js";
import { renderTrainingForm } from "./train.js";
import { renderUploadForm } from "./upload.js";

const DATASET_COLUMNS = [
  [
    "Name",
    (dataset) => createLink(`#/datasets/${dataset.id}`, createIsolatedText(dataset.name)),
    ".name-cell",
  ],
  ["Label", (dataset) => createIsolatedText(dataset.label), ".name-cell.desktop-only"],
  ["Samples", (dataset) => formatInteger(dataset.n_samples), ".numeric-cell"],
  ["Features", (dataset) => formatInteger(dataset.n_features), ".numeric-cell"],
  ["Classes", (dataset) => formatInteger(countClasses(dataset)), ".numeric-cell.desktop-only"],
  ["Added", (dataset) => formatTimestamp(dataset.created_at), ".numeric-cell.desktop-only"],
];

const ONBOARDING_STEPS = [
  ["Add your data", "See how the file was read, and what would have inflated the score."],
  ["Train", "Get an accuracy you can publish, and the features behind it."],
  ["Predict", "Drop a new cohort, or call the model from your own code."],
];

function renderOnboardingSteps() {
  const listItems = ONBOARDING_STEPS.map(([title, description]) =>
    createElement("li", createElement("h3", title), createMutedText(description)),
  );
  return [
    createEmptyState("No datasets yet. Drop a file above to begin."),
    createElement("ol.onboarding-steps", listItems),
  ];
}

function renderDatasetTable(datasets) {
  return datasets.length ? createTable(DATASET_COLUMNS, datasets) : renderOnboardingSteps();
}

export async function renderDatasetListPage({ navigationSignal }) {
  const datasetList = await createPaginatedList("v1/datasets", {}, renderDatasetTable);
  return [
    renderPageHeader({
      title: "Datasets",
      subtitle: "Few samples, many features, and a class for each sample.",
    }),
    renderUploadForm(navigationSignal),
    createCard("Your datasets", datasetList),
  ];
}

export async function renderDatasetPage({ resourceId: datasetId, navigationSignal }) {
  const datasetPath = `v1/datasets/${datasetId}`;
  const [dataset, modelList] = await Promise.all([
    getJson(datasetPath),
    renderModelComparison(datasetId),
  ]);
  const jobList = await renderActiveJobs({ dataset_id: dataset.id }, navigationSignal, () =>
    modelList.loadPage(),
  );
  const deleteButton = createDeleteButton(
    "dataset",
    datasetPath,
    "Its data is deleted permanently. Models trained on it are kept.",
    "#/datasets",
  );
  return [
    renderPageHeader({
      title: dataset.name,
      breadcrumbs: [createLink("#/datasets", "Datasets")],
      actionButtons: [deleteButton],
    }),
    createCard("Data", renderDatasetSummary(dataset)),
    createCard("Train a model", renderTrainingForm(dataset, jobList.addJob), jobList),
    createCard("Compare models", modelList),
  ];
}
