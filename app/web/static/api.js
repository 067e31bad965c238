// HTTP client for the REST API. The API key is kept in sessionStorage, which is scoped to the tab.

import {
  createAlert,
  createButton,
  createElement,
  createFlexRow,
  createHelpText,
  createMutedText,
  formatInteger,
  setChildren,
  showFormDialog,
} from "./dom.js";

const PAGE_SIZE = 20;
const API_KEY_STORAGE_KEY = "widefold-key";
const OBJECT_URL_LIFETIME_MS = 60_000;
const BYTE_ORDER_MARK = "\uFEFF";

// Concurrent requests that fail authentication await the same dialog.
let pendingApiKeyPrompt = null;

export function getApiKey() {
  return sessionStorage.getItem(API_KEY_STORAGE_KEY);
}

export function setApiKey(apiKey) {
  if (apiKey) sessionStorage.setItem(API_KEY_STORAGE_KEY, apiKey);
  else sessionStorage.removeItem(API_KEY_STORAGE_KEY);
  document.querySelector("#clear-api-key").hidden = !apiKey;
}

/** Show the API key dialog. Resolves to true if the user submitted a key. */
function promptForApiKey(problemDetails) {
  if (pendingApiKeyPrompt) return pendingApiKeyPrompt;
  const apiKeyInput = createElement("input", {
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "off",
  });
  const promptMessage = getApiKey()
    ? createAlert(problemDetails.detail)
    : createMutedText("This server requires an API key. Ask its administrator.");
  const dialogResult = showFormDialog(
    "Enter your key",
    "Continue",
    () => setApiKey(apiKeyInput.value.trim()),
    promptMessage,
    createElement("label.form-field", createElement("span", "API key"), apiKeyInput),
    createHelpText("It is kept only until you close this tab."),
  );
  pendingApiKeyPrompt = dialogResult.finally(() => {
    pendingApiKeyPrompt = null;
  });
  return pendingApiKeyPrompt;
}

function createNetworkError(isUpload) {
  const uploadHint = isUpload ? " and that the file has not changed since you chose it" : "";
  return new Error(
    `The server did not respond. Check that it is running${uploadHint}, then try again.`,
  );
}

// Uses XMLHttpRequest because fetch does not report upload progress.
function sendRequest(
  method,
  path,
  { json, body, accept = "application/json", onProgress, signal },
) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const apiKey = getApiKey();
    request.open(method, path);
    request.responseType = "blob";
    request.setRequestHeader("Accept", accept);
    if (apiKey) request.setRequestHeader("Authorization", `Bearer ${apiKey}`);
    if (json) request.setRequestHeader("Content-Type", "application/json");
    request.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    request.onload = () => resolve(request);
    request.onabort = () => reject(signal.reason);
    request.onerror = () => reject(createNetworkError(Boolean(body)));
    signal?.addEventListener("abort", () => request.abort());
    request.send(json ? JSON.stringify(json) : body);
  });
}

async function parseJsonBlob(blob) {
  const jsonText = await blob.text();
  return JSON.parse(jsonText);
}

async function parseProblemDetails({ status, response }) {
  if (response.type.includes("json")) return parseJsonBlob(response);
  return { status, detail: `The server returned HTTP ${status}. Try again shortly.` };
}

/**
 * Send a request and return the response body as a Blob.
 *
 * After an authentication failure, prompts for an API key and retries. Any other error response is
 * thrown as an Error that has the fields of the problem details.
 */
export async function requestBlob(method, path, options = {}) {
  while (true) {
    const request = await sendRequest(method, path, options);
    if (request.status < 400) return request.response;
    const problemDetails = await parseProblemDetails(request);
    const isAuthFailure = request.status === 401 || (request.status === 403 && getApiKey());
    if (isAuthFailure) {
      const hasNewApiKey = await promptForApiKey(problemDetails);
      if (hasNewApiKey) continue;
    }
    const error = new Error(problemDetails.detail);
    throw Object.assign(error, problemDetails);
  }
}

export async function requestJson(method, path, options) {
  const responseBody = await requestBlob(method, path, options);
  return parseJsonBlob(responseBody);
}

export function getJson(path) {
  return requestJson("GET", path);
}

/** Map each `dataset_id` in `resources` to the dataset's name, or to undefined if it is deleted. */
export async function fetchDatasetNames(resources) {
  const referencedIds = resources.map((resource) => resource.dataset_id).filter(Boolean);
  const uniqueIds = [...new Set(referencedIds)];
  const requests = uniqueIds.map((datasetId) => getJson(`v1/datasets/${datasetId}`));
  const results = await Promise.allSettled(requests);
  const entries = uniqueIds.map((datasetId, index) => [datasetId, results[index].value?.name]);
  return new Map(entries);
}

/** Map the id of each of the 1,000 newest datasets to its name. */
export async function fetchAllDatasetNames() {
  const { items: datasets } = await getJson("v1/datasets?limit=1000");
  return new Map(datasets.map(({ id, name }) => [id, name]));
}

/** Convert `fields` to FormData. Null and undefined are omitted; an array repeats its field. */
export function buildFormData(fields) {
  const formData = new FormData();
  for (const [fieldName, fieldValue] of Object.entries(fields)) {
    if (fieldValue === null || fieldValue === undefined) continue;
    const values = Array.isArray(fieldValue) ? fieldValue : [fieldValue];
    for (const value of values) formData.append(fieldName, value);
  }
  return formData;
}

async function containsNonAscii(blob) {
  const decodedText = await blob.text();
  return decodedText.length < blob.size;
}

export async function downloadFile(filename, method, path, options) {
  const responseBody = await requestBlob(method, path, options);
  // Excel decodes a CSV file as UTF-8 only if it starts with a byte order mark.
  const needsByteOrderMark = filename.endsWith(".csv") && (await containsNonAscii(responseBody));
  const prefix = needsByteOrderMark ? BYTE_ORDER_MARK : "";
  const fileBlob = new Blob([prefix, responseBody], { type: responseBody.type });
  const objectUrl = URL.createObjectURL(fileBlob);
  const downloadLink = createElement("a", { href: objectUrl, download: filename });
  downloadLink.click();
  setTimeout(() => URL.revokeObjectURL(objectUrl), OBJECT_URL_LIFETIME_MS);
}

/** Create a button that deletes `path` after confirmation, then navigates to `redirectHash`. */
export function createDeleteButton(resourceType, path, warningMessage, redirectHash) {
  async function confirmDeletion() {
    const isDeleted = await showFormDialog(
      `Delete this ${resourceType}?`,
      "Delete",
      () => requestBlob("DELETE", path),
      createElement("p", warningMessage),
    );
    if (isDeleted) location.hash = redirectHash;
  }

  return createButton("Delete", confirmDeletion, ".button-danger");
}

/**
 * Create an element that displays the collection at `path` one page at a time.
 *
 * Its `loadPage(offset)` method fetches a page; `offset` defaults to that of the current page.
 */
export async function createPaginatedList(path, filters, renderItems) {
  const listElement = createElement("div.stack-layout");
  let currentOffset = 0;

  function createPageButton(label, targetOffset, isEnabled) {
    const button = createButton(label, async () => {
      await loadPage(targetOffset);
      listElement.querySelector(".toolbar button:enabled")?.focus();
    });
    button.disabled = !isEnabled;
    return button;
  }

  function createPaginationBar(startOffset, endOffset, totalCount) {
    const rangeLabel = `${formatInteger(startOffset + 1)} to ${formatInteger(endOffset)} of ${formatInteger(totalCount)}`;
    const previousButton = createPageButton("Previous", startOffset - PAGE_SIZE, startOffset > 0);
    const nextButton = createPageButton("Next", endOffset, endOffset < totalCount);
    return createElement(
      "div.toolbar",
      createHelpText(rangeLabel),
      createFlexRow(previousButton, nextButton),
    );
  }

  async function loadPage(offset = currentOffset) {
    const query = new URLSearchParams({ ...filters, limit: PAGE_SIZE, offset });
    const { total: totalCount, items } = await getJson(`${path}?${query}`);
    if (offset > 0 && !items.length) return loadPage(0);
    currentOffset = offset;
    const endOffset = offset + items.length;
    const paginationBar =
      totalCount > PAGE_SIZE && createPaginationBar(offset, endOffset, totalCount);
    const content = await renderItems(items);
    setChildren(listElement, content, paginationBar);
  }

  listElement.loadPage = loadPage;
  await loadPage();
  return listElement;
}
