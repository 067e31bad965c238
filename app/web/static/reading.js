// Summary of how a dataset was parsed (`dataset.reading`), and form fields for the read options.

import {
  createButton,
  createCollapsibleSection,
  createDefinitionList,
  createElement,
  createHelpText,
  createIsolatedText,
  createStatisticGrid,
  createTable,
  createWarningList,
  formatCount,
  formatInteger,
  renderInlineCode,
} from "./dom.js";
import { apiSchemas, SchemaFieldSet } from "./fields.js";

const MAX_DISPLAYED_CLASSES = 12;
const MAX_DISPLAYED_BADGES = 8;
const PREVIEW_SIGNIFICANT_DIGITS = 5;
// Columns that a read option excludes. `keep` would contradict that option.
const REQUESTED_EXCLUSIONS = new Set(["ignored", "batch", "covariate"]);

export function createReadOptionFields() {
  return new SchemaFieldSet(apiSchemas.reading, {
    label: ["Label", "The column to predict, in the file or in the sample sheet."],
    id_column: ["Sample ids", "The column that names the samples; `none` numbers them."],
    orientation: ["Samples are in", ""],
    group: ["Group", "Such as the patient. One group is never split between training and testing."],
    batch: ["Batch", "The site, study, plate or run; `none` turns detection off."],
    covariates: ["Covariates", "Clinical columns to compare the measurements with."],
    ignore: ["Leave out", "Columns, sample ids or classes."],
  });
}

export function countClasses(dataset) {
  return Object.keys(dataset.classes ?? {}).length;
}

/** Comparator that sorts [className, sampleCount] entries by descending count. */
export function compareCountsDescending([, leftCount], [, rightCount]) {
  return rightCount - leftCount;
}

function renderOverflowCount(displayedCount, totalCount) {
  const omittedCount = totalCount - displayedCount;
  return (
    omittedCount > 0 && createElement("span.help-text", `and ${formatInteger(omittedCount)} more`)
  );
}

function renderBadgeList(names, totalCount = names.length, createBadgeButton = null) {
  const displayedNames = names.slice(0, MAX_DISPLAYED_BADGES);
  const badgeElements = displayedNames.map((name) =>
    createElement("span.name-badge", createIsolatedText(name), createBadgeButton?.(name)),
  );
  return createElement(
    "span.flex-row",
    badgeElements,
    renderOverflowCount(displayedNames.length, totalCount),
  );
}

function renderClassCountChart(countsByClass) {
  const sortedCounts = Object.entries(countsByClass ?? {}).sort(compareCountsDescending);
  if (!sortedCounts.length) return null;
  const [, maxCount] = sortedCounts[0];
  const displayedCounts = sortedCounts.slice(0, MAX_DISPLAYED_CLASSES);
  const chartRows = displayedCounts.map(([className, sampleCount]) => [
    createIsolatedText(className),
    createElement("meter", { max: maxCount, value: sampleCount, ariaHidden: "true" }),
    createElement("span.numeric-cell", formatInteger(sampleCount)),
  ]);
  return [
    createElement("div.class-count-chart", chartRows),
    renderOverflowCount(displayedCounts.length, sortedCounts.length),
  ];
}

function renderPreviewValue(value) {
  if (typeof value === "number") return Number(value.toPrecision(PREVIEW_SIGNIFICANT_DIGITS));
  return value ?? createElement("span.text-muted", "missing");
}

function renderPreviewTable({ columns: featureNames, ids, labels, rows }) {
  const renderIdCell = (rowIndex) => createElement("strong", createIsolatedText(ids[rowIndex]));
  const renderLabelCell = (rowIndex) =>
    createElement("span.name-badge", createIsolatedText(labels[rowIndex]));
  const columns = [["Sample", renderIdCell, ".name-cell"]];
  if (labels) columns.push(["Class", renderLabelCell]);
  for (const [columnIndex, featureName] of featureNames.entries()) {
    const renderCell = (rowIndex) => renderPreviewValue(rows[rowIndex][columnIndex]);
    columns.push([createIsolatedText(featureName), renderCell, ".numeric-cell"]);
  }
  const rowIndices = [...ids.keys()];
  return createTable(columns, rowIndices);
}

function formatFileLayout(parseInfo) {
  const segments = [
    apiSchemas.formats[parseInfo.format] ?? parseInfo.format,
    parseInfo.delimiter && `${parseInfo.delimiter}-separated`,
    parseInfo.decimal === "comma" && "decimal commas",
    parseInfo.sheet && `sheet “${parseInfo.sheet}”`,
    `samples in ${parseInfo.orientation}`,
  ];
  return segments.filter(Boolean).join(", ");
}

function renderLabelSource({ label, labels_joined_by: joinKey }) {
  if (!label && !joinKey) return null;
  const labelElement = label && createElement("strong", createIsolatedText(label));
  const joinDescription = joinKey && ` (sample sheet, matched by ${joinKey})`;
  return [labelElement, joinDescription];
}

function renderExclusion(exclusion, onKeepColumn) {
  function createKeepButton(columnName) {
    const button = createButton("Keep", () => onKeepColumn(columnName), ".button-link");
    button.ariaLabel = `Keep ${columnName}`;
    return button;
  }

  const isRestorable = onKeepColumn && !REQUESTED_EXCLUSIONS.has(exclusion.reason);
  const badgeList = renderBadgeList(
    exclusion.names,
    exclusion.count,
    isRestorable ? createKeepButton : null,
  );
  const explanation = createHelpText(renderInlineCode(exclusion.explanation));
  return createElement("div.stack-layout.gap-small", badgeList, explanation);
}

function renderBatch({ batch: batchName, annotations }) {
  if (!batchName) return null;
  const levels = Object.entries(annotations.find(({ role }) => role === "batch").levels);
  const classNames = Object.keys(levels[0][1]).slice(0, MAX_DISPLAYED_CLASSES);
  const columns = [
    [createIsolatedText(batchName), ([level]) => createIsolatedText(level || "missing")],
    ...classNames.map((className) => [
      createIsolatedText(className),
      ([, counts]) => formatInteger(counts[className]),
      ".numeric-cell",
    ]),
  ];
  return createTable(columns, levels);
}

function renderParseInfo(parseInfo, onKeepColumn) {
  const { grouping, n_nominal: categoricalCount, n_unlabelled: unlabeledCount } = parseInfo;
  const covariateNames = parseInfo.annotations
    .filter(({ role }) => role === "covariate")
    .map(({ name }) => name);
  const exclusionEntries = parseInfo.left_out.map((exclusion) => [
    "Left out",
    renderExclusion(exclusion, onKeepColumn),
  ]);
  return createDefinitionList([
    ["File", formatFileLayout(parseInfo)],
    ["Label", renderLabelSource(parseInfo)],
    ["Sample ids", parseInfo.id_column && createIsolatedText(parseInfo.id_column)],
    ["Groups", grouping && `${formatCount(grouping.n_groups, "group")}. ${grouping.explanation}`],
    ["Batch", renderBatch(parseInfo)],
    ["Covariates", covariateNames.length && renderBadgeList(covariateNames)],
    ["Categorical", categoricalCount && formatCount(categoricalCount, "feature")],
    ["Without a label", unlabeledCount && renderBadgeList(parseInfo.unlabelled, unlabeledCount)],
    ...exclusionEntries,
  ]);
}

function renderPreviewSection(preview, isExpanded) {
  if (!preview) return null;
  const title = "First samples and features";
  const previewTable = renderPreviewTable(preview);
  if (isExpanded) return [createElement("h3", title), previewTable];
  return createCollapsibleSection(title, previewTable);
}

/**
 * Render the dimensions, warnings, detected read options and preview of `dataset`.
 *
 * `onKeepColumn(columnName)` restores an excluded column. If omitted, the summary is read-only.
 */
export function renderDatasetSummary(dataset, onKeepColumn) {
  const parseInfo = dataset.reading;
  const isEditable = Boolean(onKeepColumn);
  const classCountChart = createElement(
    "div.stack-layout.gap-small",
    renderClassCountChart(dataset.classes),
  );
  return [
    createStatisticGrid([
      ["Samples", formatInteger(dataset.n_samples)],
      ["Features", formatInteger(dataset.n_features)],
      ["Classes", formatInteger(countClasses(dataset))],
      ["Missing values", formatInteger(parseInfo.n_missing)],
    ]),
    createWarningList(dataset.warnings),
    createElement("div.column-layout", renderParseInfo(parseInfo, onKeepColumn), classCountChart),
    renderPreviewSection(parseInfo.preview, isEditable),
  ];
}
