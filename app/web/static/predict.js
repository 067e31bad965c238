// Predict tab: uploads a file of new samples and displays the predictions.

import { buildFormData, downloadFile, requestJson } from "./api.js";
import {
  createButton,
  createCard,
  createCollapsibleSection,
  createElement,
  createFlexRow,
  createForm,
  createHelpText,
  createIsolatedText,
  createMutedText,
  createStatisticGrid,
  createStatusBadge,
  createTable,
  createWarningList,
  formatCount,
  formatInteger,
  formatPercent,
  renderInlineCode,
  setChildren,
} from "./dom.js";
import {
  createDropZone,
  createPredictOptionFields,
  renderRequestError,
  showUploadProgress,
} from "./fields.js";
import { compareCountsDescending, createReadOptionFields } from "./reading.js";

const MAX_DISPLAYED_ROWS = 200;
const MAX_DISPLAYED_CLASSES = 6;
const FLAGGED_STATUS_TITLES = { shifted: "Shifted", rejected: "Rejected" };
const READ_OPTION_NAMES = [
  "id_column",
  "orientation",
  "ignore",
  "names_column",
  "measure",
  "header",
  "sheet",
  "delimiter",
  "decimal",
  "encoding",
  "missing",
];

function renderPredictionCounts({ classes, predictions, statuses }) {
  const countsByClass = new Map(classes.map((className) => [className, 0]));
  for (const className of predictions) {
    if (className !== null) countsByClass.set(className, countsByClass.get(className) + 1);
  }
  const sortedCounts = [...countsByClass].sort(compareCountsDescending);
  const displayedCounts = sortedCounts.slice(0, MAX_DISPLAYED_CLASSES);
  const classStatistics = displayedCounts.map(([className, sampleCount]) => [
    createIsolatedText(className),
    formatInteger(sampleCount),
  ]);
  const statusStatistics = Object.entries(FLAGGED_STATUS_TITLES).flatMap(([status, title]) => {
    const sampleCount = statuses.filter((sampleStatus) => sampleStatus === status).length;
    return sampleCount ? [[title, formatInteger(sampleCount)]] : [];
  });
  const totalStatistic = ["Samples", formatInteger(predictions.length)];
  return createStatisticGrid([totalStatistic, ...classStatistics, ...statusStatistics]);
}

function renderPredictionTable({ classes, ids, predictions, probabilities, statuses, reasons }) {
  function renderClassCell(rowIndex) {
    if (predictions[rowIndex] === null) return null;
    return createElement("span.name-badge", createIsolatedText(predictions[rowIndex]));
  }

  function renderStatusCell(rowIndex) {
    const reason = reasons[rowIndex];
    const reasonText = reason && createHelpText(renderInlineCode(reason.message));
    return [createStatusBadge(statuses[rowIndex]), reasonText];
  }

  function renderProbabilityCell(rowIndex) {
    if (!probabilities[rowIndex]) return null;
    const probability = probabilities[rowIndex][classes.indexOf(predictions[rowIndex])];
    const meter = createElement("meter", { value: probability, ariaHidden: "true" });
    return [formatPercent(probability), meter];
  }

  const columns = [
    ["Sample", (rowIndex) => createIsolatedText(ids[rowIndex]), ".name-cell"],
    ["Predicted class", renderClassCell],
    ["Probability", renderProbabilityCell, ".numeric-cell"],
  ];
  if (classes.length <= MAX_DISPLAYED_CLASSES) {
    for (const [classIndex, className] of classes.entries()) {
      const renderCell = (rowIndex) =>
        probabilities[rowIndex] && formatPercent(probabilities[rowIndex][classIndex]);
      columns.push([createIsolatedText(className), renderCell, ".numeric-cell.desktop-only"]);
    }
  }
  columns.push(["Status", renderStatusCell, ".name-cell"]);
  const displayedPredictions = predictions.slice(0, MAX_DISPLAYED_ROWS);
  const rowIndices = [...displayedPredictions.keys()];
  return createTable(columns, rowIndices);
}

function renderPredictionResult(result, onDownload) {
  const isTruncated = result.predictions.length > MAX_DISPLAYED_ROWS;
  const truncationNote =
    isTruncated &&
    createHelpText(`The first ${MAX_DISPLAYED_ROWS} are shown. The download has all of them.`);
  const downloadButton = createButton("Download predictions", onDownload, ".button-primary");
  return [
    createWarningList(result.warnings),
    renderPredictionCounts(result),
    createFlexRow(downloadButton, truncationNote),
    renderPredictionTable(result),
  ];
}

export function renderPredictTab(model, modelPath, navigationSignal) {
  const readOptionFields = createReadOptionFields();
  const predictOptionFields = createPredictOptionFields();
  const resultContainer = createElement("div.stack-layout");
  const resultCard = createCard("Predictions", resultContainer);
  resultCard.hidden = true;
  let selectedFile;
  let requestController = new AbortController();
  navigationSignal.addEventListener("abort", () => requestController.abort());

  async function requestPredictions() {
    if (!selectedFile) return;
    requestController.abort();
    requestController = new AbortController();
    const { signal } = requestController;
    const url = `${modelPath}/predict`;
    const body = buildFormData({
      file: selectedFile,
      ...readOptionFields.getValues(),
      ...predictOptionFields.getValues(),
    });

    function downloadPredictions() {
      const fileStem = selectedFile.name.replace(/\.\w+$/, "");
      return downloadFile(`${fileStem} predictions.csv`, "POST", url, { body, accept: "text/csv" });
    }

    resultCard.hidden = false;
    try {
      const onProgress = showUploadProgress(resultContainer, "Predicting…");
      const result = await requestJson("POST", url, { body, signal, onProgress });
      setChildren(resultContainer, renderPredictionResult(result, downloadPredictions));
    } catch (error) {
      if (signal.aborted) return;
      setChildren(resultContainer, renderRequestError(error, readOptionFields, requestPredictions));
    }
    if (!signal.aborted) resultContainer.firstChild.scrollIntoView({ block: "center" });
  }

  function handleSelectedFiles([file]) {
    selectedFile = file;
    dropZone.showFile(file);
    requestPredictions();
  }

  const dropZone = createDropZone(
    "New samples",
    "Drop a file here, or click to choose. Any format that training takes.",
    handleSelectedFiles,
  );
  const predictOptionGrid = createElement(
    "div.form-grid",
    { onchange: requestPredictions },
    predictOptionFields.renderRemainingFields(),
  );
  const optionsForm = createForm(
    requestPredictions,
    predictOptionGrid,
    createCollapsibleSection(
      "Correct how the file is read",
      createElement("div.form-grid", readOptionFields.renderFields(...READ_OPTION_NAMES)),
      createFlexRow(createElement("button", { type: "submit" }, "Read again")),
    ),
  );
  const featureCountText = formatCount(model.n_features, "feature");
  const requirementsText = createMutedText(
    `The model needs ${featureCountText}, matched by name in any order. Other columns are ignored.`,
  );
  return [createCard("Predict a new cohort", requirementsText, dropZone, optionsForm), resultCard];
}
