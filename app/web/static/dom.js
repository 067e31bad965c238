// DOM element factories and value formatters. Strings are inserted as text nodes, never as HTML.

const FIELD_NAME_PATTERN = /`([\w. =-]+)`/;
// A fraction below 1 is capped at this value so that it does not round up to a perfect score.
const MAX_FRACTION_BELOW_ONE = 0.999;

/** Flatten `children` and remove falsy values other than 0. */
function normalizeChildren(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

/**
 * Create an element from a "tag.class" selector, an optional properties object and children.
 *
 * Example: createElement("p.help-text", { title: "Tooltip" }, "Text", childElement).
 */
export function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  if (classNames.length) element.className = classNames.join(" ");
  const hasProperties = children[0]?.constructor === Object;
  if (hasProperties) {
    const properties = children.shift();
    Object.assign(element, properties);
  }
  element.append(...normalizeChildren(children));
  return element;
}

export function setChildren(element, ...children) {
  element.replaceChildren(...normalizeChildren(children));
}

export function createLink(href, ...children) {
  return createElement("a", { href }, children);
}

/** Wrap user-supplied `text` in <bdi>, so that right-to-left text cannot reorder adjacent text. */
export function createIsolatedText(text) {
  return createElement("bdi", text);
}

/** Create a link to a dataset, or return a falsy value if `datasetNamesById` has no name for it. */
export function createDatasetLink(datasetId, datasetNamesById) {
  const datasetName = datasetNamesById.get(datasetId);
  return datasetName && createLink(`#/datasets/${datasetId}`, createIsolatedText(datasetName));
}

export function createFlexRow(...children) {
  return createElement("div.flex-row", children);
}

export function createHelpText(...children) {
  return createElement("p.help-text", children);
}

export function createMutedText(...children) {
  return createElement("p.text-muted", children);
}

export function createEmptyState(...children) {
  return createElement("p.empty-state", children);
}

export function createLoadingIndicator(message) {
  return createElement("p.loading-indicator", { role: "status" }, message);
}

/** Split a server `message` into strings and a <code> element per backtick-quoted field name. */
export function renderInlineCode(message) {
  const segments = message.split(FIELD_NAME_PATTERN);
  return segments.map((segment, index) => {
    const isFieldName = index % 2 === 1;
    return isFieldName ? createElement("code", segment) : segment;
  });
}

export function createAlert(message, classSelector = ".alert-error") {
  return createElement(`p.alert${classSelector}`, { role: "alert" }, renderInlineCode(message));
}

export function createCard(title, ...children) {
  return createElement("section.card.stack-layout", createElement("h2", title), children);
}

export function createCollapsibleSection(title, ...children) {
  const summary = createElement("summary", title);
  const content = createElement("div.stack-layout", children);
  return createElement("details", summary, content);
}

/** Create the page header and set `document.title`. */
export function renderPageHeader({ title, subtitle, breadcrumbs = [], actionButtons = [] }) {
  document.title = `${title} · widefold`;
  const breadcrumbNav =
    breadcrumbs.length > 0 &&
    createElement("nav.breadcrumbs", { ariaLabel: "Breadcrumb" }, breadcrumbs);
  const titleElement = createElement("h1", createIsolatedText(title));
  const subtitleElement = subtitle && createMutedText(subtitle);
  const titleBlock = createElement(
    "div.stack-layout.gap-small",
    breadcrumbNav,
    titleElement,
    subtitleElement,
  );
  return createElement("div.page-header", titleBlock, createFlexRow(actionButtons));
}

export function createStatusBadge(status, text = status) {
  return createElement(`span.status-badge.status-${status}`, text);
}

export function createWarningList(warnings) {
  if (!warnings?.length) return null;
  const listItems = warnings.map(({ message }) =>
    createElement("li.alert", renderInlineCode(message)),
  );
  return createElement("ul.alert-list", listItems);
}

/** Create a grid with one cell for each [label, value] pair of `statistics`. */
export function createStatisticGrid(statistics) {
  const statisticElements = statistics.map(([label, value]) =>
    createElement("div", createElement("dt", label), createElement("dd.statistic-value", value)),
  );
  return createElement("dl.statistic-grid", statisticElements);
}

/** Create a <dl> from [term, definition] `entries`, omitting those with a falsy definition. */
export function createDefinitionList(entries) {
  const definedEntries = entries.filter(([, definition]) => definition);
  const entryElements = definedEntries.map(([term, definition]) => [
    createElement("dt", term),
    createElement("dd", definition),
  ]);
  return createElement("dl.definition-list", entryElements);
}

/** Create a table with one row per item. Each column is [title, renderCell, optional ".class"]. */
export function createTable(columns, items) {
  function createBodyRow(item) {
    const cells = columns.map(([, renderCell, classSelector = ""]) =>
      createElement(`td${classSelector}`, renderCell(item)),
    );
    return createElement("tr", cells);
  }

  const headerCells = columns.map(([title, , classSelector = ""]) =>
    createElement(`th${classSelector}`, { scope: "col" }, title),
  );
  const tableHead = createElement("thead", createElement("tr", headerCells));
  const tableBody = createElement("tbody", items.map(createBodyRow));
  return createElement("div.scroll-container", createElement("table", tableHead, tableBody));
}

/** Run `action` with `aria-busy` set on `control`, and display any error in its container. */
export async function runWithBusyState(control, action) {
  if (control.ariaBusy) return;
  const container = control.closest("dialog, .card, .page-header") ?? control.parentElement;
  container.querySelector(":scope > .alert.alert-error")?.remove();
  control.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    const errorAlert = createAlert(error.message);
    container.append(errorAlert);
    errorAlert.scrollIntoView({ block: "nearest" });
  } finally {
    control.ariaBusy = null;
  }
}

export function createButton(label, onClick, classSelector = "") {
  const button = createElement(`button${classSelector}`, { type: "button" }, label);
  button.onclick = () => runWithBusyState(button, onClick);
  return button;
}

export function createSubmitButton(label) {
  return createElement("button.button-primary", { type: "submit" }, label);
}

function expandEnclosingSection(event) {
  event.target.closest("details")?.setAttribute("open", "");
}

export function createForm(onSubmit, ...children) {
  const form = createElement("form.stack-layout", children);
  form.onsubmit = (event) => {
    event.preventDefault();
    runWithBusyState(event.submitter ?? form, onSubmit);
  };
  // The browser displays a validation message only for a visible control.
  form.addEventListener("invalid", expandEnclosingSection, { capture: true });
  return form;
}

/** Show a form in a modal dialog. Resolves to true if `onSubmit` succeeded, false if cancelled. */
export function showFormDialog(title, submitLabel, onSubmit, ...children) {
  return new Promise((resolve) => {
    const dialog = createElement("dialog.card.stack-layout", { ariaLabel: title });

    async function submitDialog() {
      await onSubmit();
      dialog.close("submitted");
    }

    const cancelButton = createButton("Cancel", () => dialog.close());
    const buttonRow = createFlexRow(createSubmitButton(submitLabel), cancelButton);
    const form = createForm(submitDialog, createElement("h2", title), children, buttonRow);
    dialog.append(form);
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "submitted");
    };
    document.body.append(dialog);
    dialog.showModal();
  });
}

export function formatInteger(value) {
  return value.toLocaleString("en");
}

export function formatCount(count, singularNoun, pluralNoun = `${singularNoun}s`) {
  const noun = count === 1 ? singularNoun : pluralNoun;
  return `${formatInteger(count)} ${noun}`;
}

function clampFraction(fraction) {
  return fraction < 1 ? Math.min(fraction, MAX_FRACTION_BELOW_ONE) : 1;
}

export function formatPercent(fraction) {
  const percentage = 100 * clampFraction(fraction);
  return `${percentage.toFixed(1)}%`;
}

export function formatAuc(auc) {
  if (auc === null) return "n/a";
  return clampFraction(auc).toFixed(3);
}

export function formatTimestamp(timestamp) {
  return new Date(timestamp).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
}
