// Hash router. Renders the page for the route #/section[/id[/tab]].

import { getApiKey, setApiKey } from "./api.js";
import { renderDatasetListPage, renderDatasetPage } from "./datasets.js";
import {
  createAlert,
  createButton,
  createCard,
  createFlexRow,
  createLink,
  createLoadingIndicator,
  setChildren,
} from "./dom.js";
import { renderJobListPage } from "./jobs.js";
import { renderModelPage } from "./model.js";
import { renderModelListPage } from "./models.js";

const ROUTES = new Map([
  ["datasets", { renderListPage: renderDatasetListPage, renderDetailPage: renderDatasetPage }],
  ["models", { renderListPage: renderModelListPage, renderDetailPage: renderModelPage }],
  ["jobs", { renderListPage: renderJobListPage, renderDetailPage: renderJobListPage }],
]);
const LOADING_INDICATOR_DELAY_MS = 150;
const mainElement = document.querySelector("main");
let navigationController = new AbortController();

function renderErrorPage(error, section) {
  const title = error.status === 404 ? "Not found" : "This page could not be shown";
  const retryButton = createButton("Try again", renderCurrentRoute);
  const sectionLink = createLink(`#/${section}`, `See all ${section}`);
  return createCard(title, createAlert(error.message), createFlexRow(retryButton, sectionLink));
}

function updateActiveNavLink(section) {
  for (const navLink of document.querySelectorAll(".site-header nav a")) {
    navLink.ariaCurrent = navLink.hash === `#/${section}` ? "page" : null;
  }
}

/** Render the page for `location.hash`. Pages get a `navigationSignal` that the next call aborts. */
async function renderCurrentRoute(hashChangeEvent) {
  navigationController.abort();
  navigationController = new AbortController();
  const navigationSignal = navigationController.signal;
  const [, requestedSection, resourceId, tabName] = location.hash.split("/");
  const section = ROUTES.has(requestedSection) ? requestedSection : "datasets";
  updateActiveNavLink(section);

  const route = ROUTES.get(section);
  const renderPage = resourceId ? route.renderDetailPage : route.renderListPage;
  const loadingTimer = setTimeout(() => {
    if (!navigationSignal.aborted) setChildren(mainElement, createLoadingIndicator("Loading…"));
  }, LOADING_INDICATOR_DELAY_MS);
  const pageContext = { resourceId: encodeURIComponent(resourceId), tabName, navigationSignal };
  const content = await renderPage(pageContext).catch((error) => renderErrorPage(error, section));
  clearTimeout(loadingTimer);
  if (navigationSignal.aborted) return;

  setChildren(mainElement, content);
  scrollTo(0, 0);
  if (hashChangeEvent) mainElement.focus({ preventScroll: true });
}

addEventListener("hashchange", renderCurrentRoute);
// The browser's default action for a dropped file is to navigate to it.
for (const eventType of ["dragover", "drop"]) {
  addEventListener(eventType, (event) => event.preventDefault());
}
document.querySelector("#clear-api-key").onclick = () => {
  setApiKey(null);
  renderCurrentRoute();
};
// Initializes the visibility of #clear-api-key.
setApiKey(getApiKey());
renderCurrentRoute();
