// Adapt tab: submits a job that adapts the model to another site, and lists the adapted models.

import { createPaginatedList, fetchAllDatasetNames, requestJson } from "./api.js";
import {
  createCard,
  createCollapsibleSection,
  createElement,
  createEmptyState,
  createFlexRow,
  createForm,
  createHelpText,
  createIsolatedText,
  createLink,
  createMutedText,
  createSubmitButton,
  createTable,
  formatInteger,
  formatTimestamp,
} from "./dom.js";
import { createFormField, createSelect } from "./fields.js";
import { renderActiveJobs } from "./jobs.js";
import { getModelTitle } from "./models.js";

const ADAPTED_MODEL_COLUMNS = [
  [
    "Adapted model",
    (model) => createLink(`#/models/${model.id}`, createIsolatedText(getModelTitle(model))),
    ".name-cell",
  ],
  ["Reference samples", (model) => formatInteger(model.adaptation.n_samples), ".numeric-cell"],
  ["Adapted", (model) => formatTimestamp(model.created_at), ".numeric-cell.desktop-only"],
];

/** Create the inputs of `class_proportions`. `getValue` returns null if all are blank. */
function createProportionEditor(classes) {
  const classRows = classes.map((className) => ({
    className,
    input: createElement("input", {
      type: "number",
      min: 0,
      max: 100,
      step: "any",
      ariaLabel: `Percentage of ${className}`,
    }),
  }));
  const columns = [
    ["Class", ({ className }) => createIsolatedText(className), ".name-cell"],
    ["Percentage", ({ input }) => input],
  ];

  function getValue() {
    const entries = classRows
      .filter(({ input }) => input.value)
      .map(({ className, input }) => [className, input.valueAsNumber]);
    return entries.length ? Object.fromEntries(entries) : null;
  }

  const element = createCollapsibleSection(
    "Class proportions of an unlabelled cohort",
    createHelpText("The expected percentage of each class. The dataset's labels are then ignored."),
    createTable(columns, classRows),
  );
  return { element, getValue };
}

function renderAdaptationForm(model, modelPath, datasetOptions, onJobCreated) {
  if (!datasetOptions.length) {
    return createEmptyState(
      "There is no other dataset yet. ",
      createLink("#/datasets", "Add the reference samples"),
      ", then come back.",
    );
  }
  const datasetSelect = createSelect(datasetOptions);
  const nameInput = createElement("input", { maxLength: 200, placeholder: "Optional" });
  const zeroCheckbox = createElement("input", { type: "checkbox" });
  const proportionEditor = createProportionEditor(model.classes);

  async function submitAdaptation() {
    const adaptationRequest = {
      dataset_id: datasetSelect.value,
      class_proportions: proportionEditor.getValue(),
      absent_features: zeroCheckbox.checked ? "zero" : null,
      name: nameInput.value.trim() || null,
    };
    const job = await requestJson("POST", `${modelPath}/adaptations`, { json: adaptationRequest });
    onJobCreated(job);
  }

  const fieldGrid = createElement(
    "div.form-grid",
    createFormField("Reference samples", datasetSelect),
    createFormField("Model name", nameInput),
  );
  const zeroField = createFormField(
    "Absent features are zeros",
    zeroCheckbox,
    "For profiles that list only what was found. Otherwise, the new model omits those features.",
  );
  const submitRow = createFlexRow(createSubmitButton("Adapt"));
  return createForm(submitAdaptation, fieldGrid, zeroField, proportionEditor.element, submitRow);
}

export async function renderAdaptTab(model, modelPath, navigationSignal) {
  const filters = { parent_id: model.id };
  const [datasetNamesById, modelList] = await Promise.all([
    fetchAllDatasetNames(),
    createPaginatedList(
      "v1/models",
      filters,
      (models) => models.length > 0 && createTable(ADAPTED_MODEL_COLUMNS, models),
    ),
  ]);
  const jobList = await renderActiveJobs(filters, navigationSignal, () => modelList.loadPage());
  const datasetOptions = [...datasetNamesById].filter(([id]) => id !== model.dataset_id);
  return createCard(
    "Adapt to another site",
    createMutedText(
      "Makes a new model for another lab or instrument, from at least one labelled sample of each class, or from an unlabelled cohort with known class proportions. This model is unchanged.",
    ),
    renderAdaptationForm(model, modelPath, datasetOptions, jobList.addJob),
    jobList,
    modelList,
  );
}
