// Dataset upload form. Each change sends a `dry_run` request; only saving stores the dataset.

import { buildFormData, requestBlob, requestJson } from "./api.js";
import {
  createAlert,
  createButton,
  createCard,
  createCollapsibleSection,
  createElement,
  createFlexRow,
  createForm,
  createHelpText,
  setChildren,
} from "./dom.js";
import {
  createDropZone,
  createFormField,
  renderRequestError,
  showUploadProgress,
} from "./fields.js";
import { countClasses, createReadOptionFields, renderDatasetSummary } from "./reading.js";

async function fetchExampleFile() {
  const csvBlob = await requestBlob("GET", "static/example.csv");
  return new File([csvBlob], "tumours.csv");
}

export function renderUploadForm(navigationSignal) {
  // The keys are multipart field names: `file` is the data file, `labels` the sample sheet.
  const selectedFiles = { file: null, labels: null };
  const readOptionFields = createReadOptionFields();
  const datasetNameInput = createElement("input", { maxLength: 200 });
  const previewContainer = createElement("div.stack-layout");
  let requestController = new AbortController();
  navigationSignal.addEventListener("abort", () => requestController.abort());

  function postDataset(extraFields, onProgress) {
    const body = buildFormData({
      ...selectedFiles,
      ...readOptionFields.getValues(),
      ...extraFields,
    });
    const { signal } = requestController;
    return requestJson("POST", "v1/datasets", { body, onProgress, signal });
  }

  async function saveDataset(progressContainer) {
    const onProgress = showUploadProgress(progressContainer, "Storing the data…");
    const datasetName = datasetNameInput.value.trim() || null;
    try {
      const dataset = await postDataset({ name: datasetName }, onProgress);
      location.hash = `#/datasets/${dataset.id}`;
    } finally {
      progressContainer.replaceChildren();
    }
  }

  function keepColumn(columnName) {
    readOptionFields.setValue("keep", columnName);
    return refreshPreview();
  }

  function renderSaveBar(hasLabels) {
    const progressContainer = createElement("div");
    const saveButton = createButton(
      hasLabels ? "Save and continue" : "Save without classes",
      () => saveDataset(progressContainer),
      hasLabels ? ".button-primary" : "",
    );
    const buttonRow = createFlexRow(
      saveButton,
      createHelpText("Nothing is stored until you save."),
    );
    return createElement("div.save-bar.stack-layout.gap-small", progressContainer, buttonRow);
  }

  function showPreview(dataset) {
    const parseInfo = dataset.reading;
    const groupPlaceholder = parseInfo.grouping && "Found automatically";
    readOptionFields.setSuggestions("label", parseInfo.label, parseInfo.label_candidates);
    readOptionFields.setSuggestions("id_column", parseInfo.id_column);
    readOptionFields.setSuggestions("group", groupPlaceholder, parseInfo.label_candidates);
    const annotationNames = parseInfo.annotations.map(({ name }) => name);
    readOptionFields.setSuggestions("batch", parseInfo.batch, [...annotationNames, "none"]);
    readOptionFields.setSuggestions("sheet", parseInfo.sheet, parseInfo.other_sheets);
    const hasLabels = countClasses(dataset) > 0;
    const labelAlert =
      !hasLabels &&
      createElement("p.alert", "No classes were found. Name the label, or add a sample sheet.");
    const summary = renderDatasetSummary(dataset, keepColumn);
    setChildren(previewContainer, summary, labelAlert, renderSaveBar(hasLabels));
  }

  async function refreshPreview() {
    requestController.abort();
    requestController = new AbortController();
    const { signal } = requestController;
    previewSection.hidden = false;
    try {
      const onProgress = showUploadProgress(previewContainer, "Reading the file…");
      const dataset = await postDataset({ dry_run: true }, onProgress);
      showPreview(dataset);
    } catch (error) {
      if (signal.aborted) return;
      setChildren(previewContainer, renderRequestError(error, readOptionFields, refreshPreview));
    }
    const isFocusLost = document.activeElement === document.body;
    if (!signal.aborted && isFocusLost) previewCard.focus({ preventScroll: true });
  }

  async function updateSelectedFiles(changedFiles) {
    const isNewDataFile = changedFiles.file && changedFiles.file.name !== selectedFiles.file?.name;
    if (isNewDataFile) readOptionFields.clearValues();
    Object.assign(selectedFiles, changedFiles);
    dataDropZone.showFile(selectedFiles.file);
    sampleSheetDropZone.showFile(selectedFiles.labels);
    removeSampleSheetButton.hidden = !selectedFiles.labels;
    examplePrompt.hidden = Boolean(selectedFiles.file);
    datasetNameInput.placeholder = selectedFiles.file?.name ?? "";
    if (selectedFiles.file) await refreshPreview();
  }

  /** If `files` has two elements, the smaller file is treated as the sample sheet. */
  function handleDataFiles(files) {
    if (files.length > 2) {
      setChildren(
        fileErrorContainer,
        createAlert("Drop one data file, and at most one sample sheet."),
      );
      return;
    }
    files.sort((leftFile, rightFile) => rightFile.size - leftFile.size);
    const dataFile = files[0];
    const sampleSheetFile = files[1] ?? selectedFiles.labels;
    fileErrorContainer.replaceChildren();
    updateSelectedFiles({ file: dataFile, labels: sampleSheetFile });
  }

  async function loadExample() {
    const exampleFile = await fetchExampleFile();
    await updateSelectedFiles({ file: exampleFile, labels: null });
  }

  const dataDropZone = createDropZone(
    "Data file",
    "Drop it here, or click to choose. CSV, TSV, Excel, Parquet, GCT, GEO, ARFF, LIBSVM, npz or MATLAB.",
    handleDataFiles,
    { multiple: true },
  );
  const sampleSheetDropZone = createDropZone(
    "Sample sheet",
    "Only if the classes are in a second file.",
    ([file]) => updateSelectedFiles({ labels: file }),
  );
  const removeSampleSheetButton = createButton(
    "Remove the sample sheet",
    () => updateSelectedFiles({ labels: null }),
    ".button-link",
  );
  removeSampleSheetButton.hidden = true;
  const examplePrompt = createHelpText(
    "No file at hand? ",
    createButton("Try an example", loadExample, ".button-link"),
    ": 30 measurements of breast tumours and 1,970 noise features.",
  );
  const fileErrorContainer = createElement("div");
  const dropZoneGrid = createElement("div.drop-zone-grid", dataDropZone, sampleSheetDropZone);
  const uploadCard = createCard(
    "Add a dataset",
    dropZoneGrid,
    fileErrorContainer,
    examplePrompt,
    removeSampleSheetButton,
  );

  const previewCard = createCard("How it was read", previewContainer);
  previewCard.tabIndex = -1;
  const readOptionsForm = createForm(
    refreshPreview,
    readOptionFields.renderFields("label", "id_column", "orientation", "group", "batch", "ignore"),
    createCollapsibleSection(
      "More options",
      createFormField("Dataset name", datasetNameInput),
      readOptionFields.renderRemainingFields(),
    ),
    createFlexRow(createElement("button", { type: "submit" }, "Read again")),
  );
  // Refresh on each change of a read option, so that the saved dataset matches the preview.
  readOptionsForm.onchange = (event) => {
    if (event.target !== datasetNameInput) refreshPreview();
  };
  const previewSection = createElement(
    "div.sidebar-layout",
    { hidden: true },
    previewCard,
    createCard("Correct it", readOptionsForm),
  );
  return [uploadCard, previewSection];
}
