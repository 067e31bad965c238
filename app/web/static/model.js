// Model detail page, with the report, predict, validate, adapt and serve tabs.

import { renderAdaptTab } from "./adapt.js";
import {
  createDeleteButton,
  createPaginatedList,
  downloadFile,
  fetchAllDatasetNames,
  fetchDatasetNames,
  getJson,
  requestBlob,
  requestJson,
} from "./api.js";
import {
  createButton,
  createCard,
  createDatasetLink,
  createElement,
  createEmptyState,
  createFlexRow,
  createForm,
  createIsolatedText,
  createLink,
  createMutedText,
  createStatusBadge,
  createSubmitButton,
  createTable,
  createWarningList,
  formatCount,
  formatInteger,
  formatTimestamp,
  renderPageHeader,
} from "./dom.js";
import { createFormField, createPredictOptionFields, createSelect } from "./fields.js";
import { createScoreColumns, getMethodTitle, getModelTitle } from "./models.js";
import { renderPredictTab } from "./predict.js";
import { renderServeTab } from "./serve.js";

async function renderReportTab(model, modelPath) {
  function createCsvButton(label, endpointName) {
    const filename = `${getModelTitle(model)} ${endpointName}.csv`;
    return createButton(label, () =>
      downloadFile(filename, "GET", `${modelPath}/${endpointName}`, { accept: "text/csv" }),
    );
  }

  const responseBody = await requestBlob("GET", `${modelPath}/report`, { accept: "text/html" });
  const reportHtml = await responseBody.text();
  // Skip <head>: the console loads the same style sheets, and its CSP forbids inline styles.
  const bodyHtml = reportHtml.slice(reportHtml.indexOf("<body"));
  const reportDocument = new DOMParser().parseFromString(bodyHtml, "text/html");
  const reportElement = reportDocument.querySelector(".report-content");
  const featuresHeader = reportElement.querySelector("#features > header");
  const samplesHeader = reportElement.querySelector("#samples > header");
  featuresHeader.append(createCsvButton("Download all features", "features"));
  samplesHeader.append(createCsvButton("Download all samples", "held-out"));
  return reportElement;
}

function getEvaluationScores(evaluation) {
  return { ...evaluation, accuracy_interval: evaluation.intervals.accuracy };
}

/** Show the sample count, and how many are shifted or rejected. Release 0.1.0 stored no counts. */
function renderSampleCountCell({ n_samples: sampleCount, status_counts: countsByStatus }) {
  const badges = Object.entries(countsByStatus ?? {})
    .filter(([status, count]) => status !== "ok" && count > 0)
    .map(([status, count]) => createStatusBadge(status, `${formatInteger(count)} ${status}`));
  return [formatInteger(sampleCount), badges.map((badge) => createElement("div", badge))];
}

function renderEvaluationTable(evaluations, datasetNamesById) {
  function renderCohortCell({ dataset_id: datasetId, warnings }) {
    const datasetName = datasetNamesById.get(datasetId) ?? datasetId;
    return [createIsolatedText(datasetName), createWarningList(warnings)];
  }

  if (!evaluations.length) return null;
  const columns = [
    ["Cohort", renderCohortCell, ".name-cell"],
    ["Samples", renderSampleCountCell, ".numeric-cell"],
    ...createScoreColumns(getEvaluationScores),
    [
      "Scored",
      (evaluation) => formatTimestamp(evaluation.created_at),
      ".numeric-cell.desktop-only",
    ],
  ];
  return createTable(columns, evaluations);
}

async function renderValidateTab(model, modelPath) {
  const evaluationsPath = `${modelPath}/evaluations`;
  const datasetNamesById = await fetchAllDatasetNames();
  const evaluationList = await createPaginatedList(evaluationsPath, {}, (evaluations) =>
    renderEvaluationTable(evaluations, datasetNamesById),
  );
  const cohortOptions = [...datasetNamesById].filter(([id]) => id !== model.dataset_id);
  const cohortSelect = createSelect(cohortOptions);
  const predictOptionFields = createPredictOptionFields();

  async function submitEvaluation() {
    const evaluationRequest = { dataset_id: cohortSelect.value, ...predictOptionFields.getValues() };
    await requestJson("POST", evaluationsPath, { json: evaluationRequest });
    await evaluationList.loadPage(0);
  }

  function renderCohortForm() {
    if (!cohortOptions.length) {
      return createEmptyState(
        "There is no other dataset yet. ",
        createLink("#/datasets", "Add the cohort"),
        " with its classes, then come back.",
      );
    }
    const fieldGrid = createElement(
      "div.form-grid",
      createFormField("Cohort", cohortSelect),
      predictOptionFields.renderRemainingFields(),
    );
    return createForm(submitEvaluation, fieldGrid, createFlexRow(createSubmitButton("Score")));
  }

  return createCard(
    "Score an external cohort",
    createMutedText(
      "The strongest test of a model: samples with known classes, collected independently of its training data.",
    ),
    renderCohortForm(),
    evaluationList,
  );
}

const MODEL_TABS = {
  report: { label: "Report", renderTab: renderReportTab },
  predict: { label: "Predict", renderTab: renderPredictTab },
  validate: { label: "Validate", renderTab: renderValidateTab },
  adapt: { label: "Adapt", renderTab: renderAdaptTab },
  serve: { label: "Use from code", renderTab: renderServeTab },
};

function renderTabList(modelId, activeTabName) {
  const tabLinks = Object.entries(MODEL_TABS).map(([tabName, { label }]) => {
    const ariaCurrent = tabName === activeTabName ? "page" : null;
    return createElement("a", { href: `#/models/${modelId}/${tabName}`, ariaCurrent }, label);
  });
  return createElement("nav.tab-list", { ariaLabel: "Model" }, tabLinks);
}

function renderModelHeader(model, modelPath, datasetNamesById) {
  const title = getModelTitle(model);
  const subtitleSegments = [
    getMethodTitle(model.method),
    formatCount(model.n_samples, "sample"),
    formatCount(model.n_features, "feature"),
    `${model.classes.length} classes`,
    ...(model.parent_id ? ["adapted to another site"] : []),
  ];
  const downloadReport = () =>
    downloadFile(`${title}.html`, "GET", `${modelPath}/report`, { accept: "text/html" });
  const exportModel = () =>
    downloadFile(`${title}.widefold`, "GET", `${modelPath}/export`, { accept: "*/*" });
  return renderPageHeader({
    title,
    subtitle: subtitleSegments.filter((segment) => segment !== title).join(" · "),
    breadcrumbs: [
      createLink("#/models", "Models"),
      createDatasetLink(model.dataset_id, datasetNamesById),
      model.parent_id &&
        createLink(`#/models/${encodeURIComponent(model.parent_id)}`, "Parent model"),
    ],
    actionButtons: [
      createButton("Download report", downloadReport),
      createButton("Export model", exportModel),
      createDeleteButton(
        "model",
        modelPath,
        "It stops serving predictions immediately, and its report is deleted too.",
        "#/models",
      ),
    ],
  });
}

export async function renderModelPage({ resourceId: modelId, tabName, navigationSignal }) {
  const model = await getJson(`v1/models/${modelId}`);
  const modelPath = `v1/models/${model.id}`;
  const activeTabName = Object.hasOwn(MODEL_TABS, tabName) ? tabName : "report";
  const { renderTab } = MODEL_TABS[activeTabName];
  const [tabContent, datasetNamesById] = await Promise.all([
    renderTab(model, modelPath, navigationSignal),
    fetchDatasetNames([model]),
  ]);
  return [
    renderModelHeader(model, modelPath, datasetNamesById),
    renderTabList(modelId, activeTabName),
    tabContent,
  ];
}
