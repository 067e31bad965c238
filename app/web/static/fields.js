// Form fields generated from the API's JSON schemas, so that forms match the request parameters.

import { getJson } from "./api.js";
import {
  createAlert,
  createButton,
  createElement,
  createFlexRow,
  createHelpText,
  createIsolatedText,
  renderInlineCode,
  setChildren,
} from "./dom.js";

/**
 * JSON schemas under `reading`, `plan`, `evaluation`, `predict_options` and `methods`; format titles
 * under `formats`; the regular expression for an alias under `alias_name_pattern`.
 */
export const apiSchemas = await getJson("static/schemas.json");

const DEFAULT_PLACEHOLDER = "Default";
const LIST_SEPARATOR_PATTERN = /,\s+|\s+/;
let elementIdCounter = 0;

function generateElementId() {
  elementIdCounter += 1;
  return `field-${elementIdCounter}`;
}

function formatFieldTitle(fieldName) {
  return fieldName[0].toUpperCase() + fieldName.slice(1).replaceAll("_", " ");
}

export function createFormField(title, control, helpText) {
  control.id = generateElementId();
  const label = createElement("label", { htmlFor: control.id }, title);
  const helpElement =
    helpText &&
    createElement("p.help-text", { id: generateElementId() }, renderInlineCode(helpText));
  if (helpElement) control.setAttribute("aria-describedby", helpElement.id);
  if (control.type === "checkbox") {
    return createElement("div.checkbox-field", control, label, helpElement);
  }
  return createElement("div.form-field", label, control, helpElement);
}

/** Create a <select> from `options`, an array of [value, label] pairs. */
export function createSelect(options) {
  const optionElements = options.map(([value, label]) => createElement("option", { value }, label));
  return createElement("select", optionElements);
}

// Each control factory returns { input, getValue }. `getValue` returns undefined for the default.

function createCheckboxControl(schema) {
  const input = createElement("input", { type: "checkbox", checked: schema.default });
  const getValue = () => (input.checked === schema.default ? undefined : input.checked);
  return { input, getValue };
}

function createSelectControl(allowedValues, schema) {
  const nonDefaultValues = allowedValues.filter((value) => value !== schema.default);
  const defaultOption = ["", String(schema.default ?? DEFAULT_PLACEHOLDER)];
  const nonDefaultOptions = nonDefaultValues.map((value) => [value, String(value)]);
  const input = createSelect([defaultOption, ...nonDefaultOptions]);

  function getValue() {
    if (input.selectedIndex === 0) return undefined;
    return nonDefaultValues[input.selectedIndex - 1];
  }

  return { input, getValue };
}

function createTextareaControl() {
  const input = createElement("textarea", { rows: 2, placeholder: "One on each line" });

  function getValue() {
    if (!input.value.trim()) return undefined;
    return input.value.split("\n").filter((line) => line.trim());
  }

  return { input, getValue };
}

function createTextControl(typeSchemas, schema) {
  const input = createElement("input", {
    placeholder: schema.default ?? DEFAULT_PLACEHOLDER,
    spellcheck: false,
  });
  const acceptsNumber = typeSchemas.some(({ type }) => type === "integer" || type === "number");
  const acceptsArray = typeSchemas.some(({ type }) => type === "array");
  if (typeSchemas.length === 1 && acceptsNumber) {
    const { type, minimum = "", maximum = "" } = typeSchemas[0];
    input.type = "number";
    input.step = type === "integer" ? 1 : "any";
    input.min = minimum;
    input.max = maximum;
  }
  if (acceptsArray) input.placeholder = `${DEFAULT_PLACEHOLDER}, or such as 1, 4, 16`;

  function getValue() {
    const trimmedText = input.value.trim();
    if (!trimmedText) return undefined;
    const tokens = acceptsArray ? trimmedText.split(LIST_SEPARATOR_PATTERN) : [trimmedText];
    const parsedNumbers = tokens.map(Number);
    if (!acceptsNumber || !parsedNumbers.every(Number.isFinite)) return input.value;
    return parsedNumbers.length > 1 ? parsedNumbers : parsedNumbers[0];
  }

  return { input, getValue };
}

/** Return the value or values that `typeSchema` allows, or undefined if it does not list them. */
function getAllowedValues(typeSchema) {
  if (typeSchema.type === "boolean") return [true, false];
  return typeSchema.enum ?? typeSchema.const;
}

function createControl(schema) {
  if (schema.type === "boolean") return createCheckboxControl(schema);
  if (schema.type === "array") return createTextareaControl();
  const unionMembers = schema.anyOf ?? [schema];
  const typeSchemas = unionMembers.filter(({ type }) => type !== "null");
  const allowedValues = typeSchemas.map(getAllowedValues);
  if (allowedValues.includes(undefined)) return createTextControl(typeSchemas, schema);
  return createSelectControl(allowedValues.flat(), schema);
}

/** Form fields for the properties of one JSON schema. Only rendered fields contribute values. */
export class SchemaFieldSet {
  #fieldsByName = new Map();
  #renderedNames = new Set();

  /** `labelOverrides` maps a property name to [title, optional help text]. */
  constructor({ properties }, labelOverrides = {}) {
    for (const [fieldName, schema] of Object.entries(properties)) {
      const { input, getValue } = createControl(schema);
      const defaultTitle = formatFieldTitle(fieldName);
      const labelOverride = labelOverrides[fieldName] ?? [];
      const [title = defaultTitle, helpText = schema.description] = labelOverride;
      // Error messages and documentation use the API field name, so append it to a custom title.
      const label =
        title === defaultTitle ? title : [title, " ", createElement("code.text-muted", fieldName)];
      const element = createFormField(label, input, helpText);
      this.#fieldsByName.set(fieldName, { input, getValue, element });
    }
  }

  /** Return the elements for `fieldNames`, skipping names that the schema does not define. */
  renderFields(...fieldNames) {
    const definedNames = fieldNames.filter((fieldName) => this.hasField(fieldName));
    for (const fieldName of definedNames) this.#renderedNames.add(fieldName);
    return definedNames.map((fieldName) => this.#fieldsByName.get(fieldName).element);
  }

  renderRemainingFields() {
    const allNames = [...this.#fieldsByName.keys()];
    const remainingNames = allNames.filter((fieldName) => !this.#renderedNames.has(fieldName));
    return this.renderFields(...remainingNames);
  }

  /** Return the non-default values of the rendered fields, keyed by field name. */
  getValues() {
    const values = {};
    for (const fieldName of this.#renderedNames) {
      const value = this.#fieldsByName.get(fieldName).getValue();
      if (value !== undefined) values[fieldName] = value;
    }
    return values;
  }

  hasField(fieldName) {
    return this.#fieldsByName.has(fieldName);
  }

  /** Set the field to `value`, or append `value` if the field is an array. */
  setValue(fieldName, value) {
    const { input, getValue } = this.#fieldsByName.get(fieldName);
    if (input.type === "textarea") {
      const existingLines = getValue() ?? [];
      input.value = [...existingLines, value].join("\n");
    } else {
      input.value = value;
    }
  }

  clearValues() {
    for (const { input } of this.#fieldsByName.values()) input.value = "";
  }

  /** Display `detectedValue` as the placeholder and `candidates` as autocomplete options. */
  setSuggestions(fieldName, detectedValue, candidates = []) {
    const { input, element } = this.#fieldsByName.get(fieldName);
    const optionElements = candidates.map((value) => createElement("option", { value }));
    const datalist = createElement("datalist", { id: generateElementId() }, optionElements);
    element.querySelector("datalist")?.remove();
    element.append(datalist);
    input.setAttribute("list", datalist.id);
    input.placeholder = detectedValue ?? "None";
  }
}

/** Create the fields for missing columns and rejected samples. */
export function createPredictOptionFields() {
  return new SchemaFieldSet(apiSchemas.predict_options, {
    impute_missing: ["Fill in missing features"],
    force: ["Classify rejected samples", "Their status stays rejected."],
  });
}

/** Create a file input that accepts drag and drop. Its `showFile(file)` method updates the label. */
export function createDropZone(title, helpText, onFilesSelected, { multiple = false } = {}) {
  const fileInput = createElement("input", { type: "file", multiple, ariaLabel: title });
  const labelContent = createElement("span.stack-layout.gap-small");
  const dropZone = createElement("label.drop-zone", fileInput, labelContent);

  function handleFiles(fileList) {
    if (fileList.length) onFilesSelected([...fileList]);
  }

  fileInput.onchange = () => {
    handleFiles(fileInput.files);
    fileInput.value = "";
  };
  dropZone.ondragover = () => dropZone.classList.add("is-drag-over");
  dropZone.ondragleave = () => dropZone.classList.remove("is-drag-over");
  dropZone.ondrop = (event) => {
    dropZone.classList.remove("is-drag-over");
    handleFiles(event.dataTransfer.files);
  };
  dropZone.showFile = (file) => {
    const primaryText = file ? createIsolatedText(file.name) : title;
    const secondaryText = file ? `${title} · drop another to replace it` : helpText;
    dropZone.classList.toggle("has-file", Boolean(file));
    setChildren(
      labelContent,
      createElement("strong", primaryText),
      createElement("span.help-text", secondaryText),
    );
  };
  dropZone.showFile(null);
  return dropZone;
}

/** Render `error`, with one button per value in `error.candidates` that retries with that value. */
export function renderRequestError(error, fieldSet, retryRequest) {
  if (!error.candidates?.length || !fieldSet.hasField(error.field)) {
    return createAlert(error.message);
  }

  function selectCandidate(candidate) {
    fieldSet.setValue(error.field, candidate);
    return retryRequest();
  }

  const candidateButtons = error.candidates.map((candidate) =>
    createButton(createIsolatedText(candidate), () => selectCandidate(candidate)),
  );
  const sampleSheetHint =
    error.field === "label" && " If the classes are in a second file, add it as the sample sheet.";
  return createElement(
    "div.stack-layout",
    createAlert(error.message, ".alert-info"),
    createFlexRow(candidateButtons),
    createHelpText("Choose one, and the file is read again.", sampleSheetHint),
  );
}

/**
 * Display a progress bar in `container` and return a callback that takes the uploaded fraction.
 *
 * When the fraction reaches 1, the bar becomes indeterminate and `processingMessage` is displayed.
 */
export function showUploadProgress(container, processingMessage) {
  const progressBar = createElement("progress", { ariaLabel: "Upload", value: 0 });
  const statusText = createElement("p.text-muted", { role: "status" }, "Uploading…");
  setChildren(container, createElement("div.stack-layout.gap-small", statusText, progressBar));
  return (uploadedFraction) => {
    progressBar.value = uploadedFraction;
    if (uploadedFraction < 1) return;
    progressBar.removeAttribute("value");
    statusText.textContent = processingMessage;
  };
}
