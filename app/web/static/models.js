// Model list page and model comparison table.

import { buildFormData, createPaginatedList, fetchDatasetNames, requestJson } from "./api.js";
import {
  createCard,
  createDatasetLink,
  createElement,
  createEmptyState,
  createHelpText,
  createIsolatedText,
  createLink,
  createStatusBadge,
  createTable,
  formatAuc,
  formatInteger,
  formatPercent,
  formatTimestamp,
  renderPageHeader,
  runWithBusyState,
} from "./dom.js";
import { apiSchemas, createDropZone } from "./fields.js";

export function getMethodTitle(method) {
  return apiSchemas.methods[method]?.title ?? method;
}

export function getModelTitle(model) {
  return model.name ?? getMethodTitle(model.method);
}

/** Plot `accuracy` and its confidence interval on an axis from 0 to 100%. */
function renderIntervalBar(accuracy, { low, high }) {
  const rangeElement = createElement("span");
  rangeElement.style.left = `${100 * low}%`;
  rangeElement.style.right = `${100 - 100 * high}%`;
  const pointElement = createElement("b");
  pointElement.style.left = `${100 * accuracy}%`;
  return createElement("span.interval-bar", { ariaHidden: "true" }, rangeElement, pointElement);
}

function renderIntervalCell({ accuracy, accuracy_interval: interval }) {
  const intervalLabel = `${formatPercent(interval.low)} to ${formatPercent(interval.high)}`;
  return [
    renderIntervalBar(accuracy, interval),
    createElement("span.interval-label", intervalLabel),
  ];
}

function renderAccuracyCell({ accuracy, confounded }) {
  return [
    createElement("strong", formatPercent(accuracy)),
    confounded && createElement("div", createStatusBadge("confounded")),
  ];
}

/** Return table columns for the scores that `getScores(item)` returns. */
export function createScoreColumns(getScores) {
  return [
    ["Accuracy", (item) => renderAccuracyCell(getScores(item)), ".numeric-cell"],
    ["95% interval", (item) => renderIntervalCell(getScores(item)), ".numeric-cell"],
    [
      "Balanced",
      (item) => formatPercent(getScores(item).balanced_accuracy),
      ".numeric-cell.desktop-only",
    ],
    ["AUC", (item) => formatAuc(getScores(item).auc), ".numeric-cell.desktop-only"],
  ];
}

/** Summarize the training settings that distinguish models of the same method. */
function formatTrainingConfig(model) {
  const { method, params, normalization, seed, classes, evaluation } = model;
  const repeatsPrefix = evaluation.repeats > 1 ? `${evaluation.repeats} × ` : "";
  const foldType = evaluation.grouped ? "grouped folds" : "folds";
  const segments = [
    method,
    model.parent_id && "adapted, with the scores of the training site",
    normalization !== "none" && normalization,
    params.preset === "paper" && "as published",
    params.class_weight && "balanced",
    params.log_transform && "log",
    `${classes.length} classes`,
    `${repeatsPrefix}${evaluation.folds} ${foldType}`,
    seed && `seed ${seed}`,
  ];
  return segments.filter(Boolean).join(" · ");
}

function renderModelNameCell(model) {
  const modelLink = createLink(`#/models/${model.id}`, createIsolatedText(getModelTitle(model)));
  return [modelLink, createHelpText(formatTrainingConfig(model))];
}

function renderModelTable(models, ...extraColumns) {
  const columns = [
    ["Model", renderModelNameCell, ".name-cell"],
    ...extraColumns,
    ...createScoreColumns((model) => model.score),
    ["Features", (model) => formatInteger(model.n_features), ".numeric-cell.desktop-only"],
    ["Trained", (model) => formatTimestamp(model.created_at), ".numeric-cell.desktop-only"],
  ];
  return createTable(columns, models);
}

export function renderModelComparison(datasetId) {
  const selectionBiasNote = createHelpText(
    "Where intervals overlap widely, the data do not show which model is better. Selecting the best of many biases its score upward: confirm it on a new cohort.",
  );
  return createPaginatedList("v1/models", { dataset_id: datasetId }, (models) => {
    if (!models.length) return createEmptyState("No models yet. Choose Train above.");
    return [renderModelTable(models), models.length > 1 && selectionBiasNote];
  });
}

async function renderModelsWithDatasets(models) {
  if (!models.length) {
    return createEmptyState(
      "No models yet. ",
      createLink("#/datasets", "Add a dataset"),
      " and train one.",
    );
  }
  const datasetNamesById = await fetchDatasetNames(models);
  const renderDatasetCell = (model) => createDatasetLink(model.dataset_id, datasetNamesById);
  return renderModelTable(models, ["Dataset", renderDatasetCell, ".name-cell.desktop-only"]);
}

async function importModel(file) {
  const model = await requestJson("POST", "v1/models/import", { body: buildFormData({ file }) });
  location.hash = `#/models/${model.id}`;
}

export async function renderModelListPage() {
  const dropZone = createDropZone(
    "Model file",
    "Drop one that a widefold server exported, or click to choose.",
    ([file]) => runWithBusyState(dropZone, () => importModel(file)),
  );
  const pageHeader = renderPageHeader({
    title: "Models",
    subtitle: "Every score comes from samples that the model had not seen.",
  });
  const modelList = await createPaginatedList("v1/models", {}, renderModelsWithDatasets);
  return [pageHeader, createCard("All models", modelList), createCard("Import a model", dropZone)];
}
