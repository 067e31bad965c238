// Serve tab: code snippets that call a model, and the form that assigns its aliases.

import { getApiKey, getJson, requestJson } from "./api.js";
import {
  createButton,
  createCard,
  createElement,
  createFlexRow,
  createForm,
  createHelpText,
  createIsolatedText,
  createMutedText,
  createSubmitButton,
  setChildren,
  showFormDialog,
} from "./dom.js";
import { apiSchemas, createFormField } from "./fields.js";

const SHELL_LINE_CONTINUATION = " \\\n  ";

function quoteShellArgument(argument) {
  const escapedArgument = argument.replaceAll("'", "'\\''");
  return `'${escapedArgument}'`;
}

function renderCodeSnippet(title, sourceCode) {
  const codeBlock = createElement("pre", { tabIndex: 0 }, sourceCode);
  const statusText = createElement("span.help-text", { role: "status" });

  async function copyToClipboard() {
    getSelection().selectAllChildren(codeBlock);
    // `navigator.clipboard` is defined only in a secure context (HTTPS or localhost).
    await navigator.clipboard?.writeText(sourceCode);
    statusText.textContent = navigator.clipboard ? "Copied" : "Selected: press Ctrl+C or ⌘C";
  }

  const copyButton = createButton("Copy", copyToClipboard);
  copyButton.ariaLabel = `Copy: ${title}`;
  const toolbar = createElement(
    "div.toolbar",
    createElement("h3", title),
    createFlexRow(statusText, copyButton),
  );
  return createElement("div.stack-layout.gap-small", toolbar, codeBlock);
}

function renderCodeSnippets(modelIdOrAlias) {
  const baseUrl = new URL(".", location.href);
  const serverUrl = baseUrl.href.replace(/\/$/, "");
  const predictUrl = `${serverUrl}/v1/models/${encodeURIComponent(modelIdOrAlias)}/predict`;
  const apiKey = getApiKey();
  const curlLines = [
    `curl -sS ${quoteShellArgument(predictUrl)}`,
    apiKey && '-H "Authorization: Bearer $WIDEFOLD_KEY"',
    "-H 'Accept: text/csv'",
    "-F file=@new.csv",
  ];
  const curlCommand = curlLines.filter(Boolean).join(SHELL_LINE_CONTINUATION);
  const cliCommand = `widefold predict ${quoteShellArgument(modelIdOrAlias)} new.csv --url ${quoteShellArgument(serverUrl)}`;
  const pythonLines = [
    "from widefold import Client",
    "",
    `result = Client(${JSON.stringify(serverUrl)}).predict(${JSON.stringify(modelIdOrAlias)}, "new.csv")`,
  ];
  return [
    renderCodeSnippet("curl", curlCommand),
    renderCodeSnippet("Command line", cliCommand),
    renderCodeSnippet("Python", pythonLines.join("\n")),
    apiKey && createHelpText("Each expects your key in the environment variable WIDEFOLD_KEY."),
  ];
}

/** Return the alias at `aliasPath`, or null if the response status is 404. */
async function fetchAlias(aliasPath) {
  try {
    return await getJson(aliasPath);
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}

export async function renderServeTab(model) {
  const snippetContainer = createElement("div.stack-layout");
  const aliasList = createFlexRow();
  const aliasInput = createElement("input", {
    required: true,
    pattern: apiSchemas.alias_name_pattern,
    spellcheck: false,
    placeholder: "such as tumours",
  });

  async function loadAliases() {
    const { items: aliases } = await getJson(`v1/aliases?model_id=${model.id}`);
    const aliasNames = aliases.map((alias) => alias.name);
    const aliasBadges = aliasNames.map((aliasName) =>
      createElement("span.name-badge", createIsolatedText(aliasName)),
    );
    setChildren(snippetContainer, renderCodeSnippets(aliasNames[0] ?? model.id));
    setChildren(aliasList, aliasNames.length > 0 && "Aliases of this model:", aliasBadges);
  }

  async function assignAlias() {
    const aliasPath = `v1/aliases/${encodeURIComponent(aliasInput.value)}`;
    const saveAlias = () => requestJson("PUT", aliasPath, { json: { model_id: model.id } });
    const existingAlias = await fetchAlias(aliasPath);
    if (!existingAlias || existingAlias.model_id === model.id) {
      await saveAlias();
    } else {
      const warningMessage = `“${existingAlias.name}” points to another model. Its callers will get this model's predictions immediately.`;
      await showFormDialog(
        "Move this alias?",
        "Move",
        saveAlias,
        createElement("p", warningMessage),
      );
    }
    aliasInput.value = "";
    await loadAliases();
  }

  await loadAliases();
  const aliasDescription = createMutedText(
    "Callers can use an alias instead of the id. Reassigning the alias switches them to another model.",
  );
  const aliasForm = createForm(
    assignAlias,
    createFormField("Alias", aliasInput, "Up to 100 letters, digits, dots, - and _."),
    createFlexRow(createSubmitButton("Assign")),
  );
  return createElement(
    "div.sidebar-layout",
    createCard("Call this model", snippetContainer),
    createCard("Give it an alias", aliasDescription, aliasList, aliasForm),
  );
}
