// Form that submits a training job.

import { requestJson } from "./api.js";
import {
  createCollapsibleSection,
  createElement,
  createFlexRow,
  createForm,
  createHelpText,
  createIsolatedText,
  createSubmitButton,
  createTable,
  formatInteger,
  setChildren,
} from "./dom.js";
import { apiSchemas, createFormField, SchemaFieldSet } from "./fields.js";

const EVALUATION_FIELD_LABELS = {
  panel_curve: [
    "Find how few features are enough",
    "Also scores panels of 1, 2, 5, 10, … features.",
  ],
  permutations: ["Label shuffles"],
};

const PARAMETER_FIELD_LABELS = {
  max_features: ["Panel size", "Use at most this many features. New samples then need only those."],
  n_estimators: ["Trees or subsets"],
  l1_ratio: ["L1 ratio"],
};

/** Create a radio group of methods. `onChange` is also called once with the default method. */
function createMethodSelector(onChange) {
  const defaultMethod = apiSchemas.plan.properties.method.default;
  const otherMethods = Object.keys(apiSchemas.methods).filter((method) => method !== defaultMethod);

  function createMethodOption(method) {
    const radioInput = createElement("input", {
      type: "radio",
      name: "method",
      value: method,
      checked: method === defaultMethod,
      onchange: () => onChange(method),
    });
    const title = createElement(
      "strong",
      apiSchemas.methods[method].title,
      " ",
      createElement("code.text-muted", method),
    );
    const description = createElement("span.help-text", apiSchemas.methods[method].description);
    const labelContent = createElement("span.stack-layout.gap-small", title, description);
    return createElement("label.radio-option", radioInput, labelContent);
  }

  onChange(defaultMethod);
  const methodOptions = [defaultMethod, ...otherMethods].map(createMethodOption);
  return createElement(
    "div.radio-group",
    { role: "radiogroup", ariaLabel: "Method" },
    methodOptions,
  );
}

/** Create the controls for `exclude_classes` and `merge_classes`. Returns { element, getValues }. */
function createClassEditor(countsByClass) {
  const classRows = Object.entries(countsByClass ?? {}).map(([className, sampleCount]) => ({
    className,
    sampleCount,
    includeCheckbox: createElement("input", {
      type: "checkbox",
      checked: true,
      ariaLabel: `Use ${className}`,
    }),
    mergeInput: createElement("input", {
      placeholder: className,
      ariaLabel: `Count ${className} as`,
    }),
  }));
  const columns = [
    ["Use", ({ includeCheckbox }) => includeCheckbox],
    ["Class", ({ className }) => createIsolatedText(className), ".name-cell"],
    ["Samples", ({ sampleCount }) => formatInteger(sampleCount), ".numeric-cell"],
    ["Count as", ({ mergeInput }) => mergeInput],
  ];

  function getValues() {
    const excludedClasses = [];
    const mergeEntries = [];
    for (const { className, includeCheckbox, mergeInput } of classRows) {
      const targetClass = mergeInput.value.trim();
      if (!includeCheckbox.checked) excludedClasses.push(className);
      else if (targetClass) mergeEntries.push([className, targetClass]);
    }
    return { exclude_classes: excludedClasses, merge_classes: Object.fromEntries(mergeEntries) };
  }

  const element = createCollapsibleSection(
    "Leave out or merge classes",
    createHelpText(
      "Untick a class, such as quality controls, to leave it out. Classes counted under one name become one.",
    ),
    createTable(columns, classRows),
  );
  return { element, getValues };
}

export function renderTrainingForm(dataset, onJobCreated) {
  const planFields = new SchemaFieldSet(apiSchemas.plan);
  const evaluationFields = new SchemaFieldSet(apiSchemas.evaluation, EVALUATION_FIELD_LABELS);
  const thresholdFields = new SchemaFieldSet(apiSchemas.operating_point);
  const classEditor = createClassEditor(dataset.classes);
  const modelNameInput = createElement("input", { maxLength: 200, placeholder: "Optional" });
  const parameterGrid = createElement("div.form-grid");
  let selectedMethod;
  let parameterFields;

  function selectMethod(method) {
    selectedMethod = method;
    parameterFields = new SchemaFieldSet(apiSchemas.methods[method], PARAMETER_FIELD_LABELS);
    setChildren(
      parameterGrid,
      parameterFields.renderFields("max_features", "preset"),
      parameterFields.renderRemainingFields(),
    );
  }

  async function submitJob() {
    const operatingPoint = thresholdFields.getValues();
    const jobRequest = {
      ...planFields.getValues(),
      ...classEditor.getValues(),
      dataset_id: dataset.id,
      name: modelNameInput.value.trim() || null,
      method: selectedMethod,
      params: parameterFields.getValues(),
      evaluation: evaluationFields.getValues(),
      operating_point: Object.keys(operatingPoint).length ? operatingPoint : null,
    };
    const job = await requestJson("POST", "v1/jobs", { json: jobRequest });
    await onJobCreated(job);
  }

  const methodSelector = createMethodSelector(selectMethod);
  const panelCurveField = evaluationFields.renderFields("panel_curve");
  const validationGrid = createElement(
    "div.form-grid",
    createFormField("Model name", modelNameInput),
    evaluationFields.renderRemainingFields(),
    planFields.renderFields("seed", "allow_confounding"),
  );
  const thresholdGrid = createElement("div.form-grid", thresholdFields.renderRemainingFields());
  thresholdFields.setSuggestions("positive_class", undefined, Object.keys(dataset.classes ?? {}));
  const normalizationGrid = createElement("div.form-grid", planFields.renderFields("normalization"));
  const advancedOptions = createElement(
    "div",
    classEditor.element,
    createCollapsibleSection("Name and validation", validationGrid),
    createCollapsibleSection("Operating point", thresholdGrid),
    createCollapsibleSection("Method parameters", parameterGrid),
  );
  const submitRow = createFlexRow(
    createSubmitButton("Train"),
    createHelpText("The score comes from cross-validation, on samples the model has not seen."),
  );
  return createForm(
    submitJob,
    methodSelector,
    normalizationGrid,
    panelCurveField,
    advancedOptions,
    submitRow,
  );
}
