// Job lists. Each queued or running job is polled until it reaches a terminal status.

import {
  createPaginatedList,
  fetchDatasetNames,
  getJson,
  requestBlob,
  requestJson,
} from "./api.js";
import {
  createAlert,
  createButton,
  createCard,
  createDatasetLink,
  createElement,
  createEmptyState,
  createFlexRow,
  createHelpText,
  createIsolatedText,
  createLink,
  createWarningList,
  formatTimestamp,
  renderPageHeader,
  setChildren,
} from "./dom.js";
import { getMethodTitle } from "./models.js";

const POLL_INTERVAL_MS = 400;
const RETRY_DELAY_MS = 2000;
const QUEUE_WARNING_THRESHOLD_MS = 10_000;
// A row outside the document is polled for this long after creation, since it may yet be attached.
const DETACHED_ROW_TIMEOUT_MS = 10_000;

function isJobActive(job) {
  return job.status === "queued" || job.status === "running";
}

function sleepMs(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}

function formatJobProgress(job, elapsedMs) {
  if (job.status === "running") return `${Math.floor(100 * job.progress)}% · ${job.stage}`;
  if (elapsedMs < QUEUE_WARNING_THRESHOLD_MS) return "Waiting for a worker…";
  return "Still waiting. Other jobs are ahead, or no worker is running: “widefold worker” starts one.";
}

function renderTerminalMessage(job) {
  if (job.status === "failed") return createAlert(job.error);
  if (job.status === "cancelled") {
    return createHelpText("No model was stored. Submit a new job to train again.");
  }
  if (!job.model_id) return createHelpText("Its model has been deleted.");
  return null;
}

function renderJobRow(initialJob, navigationSignal, { datasetLink, onSuccess, onDeleted }) {
  const jobPath = `v1/jobs/${initialJob.id}`;
  const renderedAtMs = Date.now();
  const statusBadge = createElement("span", { role: "status" });
  const progressBar = createElement("progress", { ariaLabel: "Training" });
  const progressText = createHelpText();
  const rowBody = createElement(
    "div.stack-layout.gap-small",
    progressBar,
    progressText,
    createWarningList(initialJob.warnings),
  );
  const buttonRow = createFlexRow(createButton("Cancel", cancelJob));
  const defaultTitle = initialJob.parent_id ? "Adaptation" : getMethodTitle(initialJob.method);
  const jobTitle = initialJob.name ?? defaultTitle;
  const rowHeader = createFlexRow(
    createElement("strong", createIsolatedText(jobTitle)),
    statusBadge,
    createHelpText(formatTimestamp(initialJob.created_at), datasetLink && [" · ", datasetLink]),
  );
  const rowElement = createElement("div.job", { tabIndex: -1 }, rowHeader, buttonRow, rowBody);
  let isFinished = false;

  async function cancelJob() {
    const job = await requestJson("POST", `${jobPath}/cancel`);
    updateRow(job);
  }

  async function deleteJob() {
    await requestBlob("DELETE", jobPath);
    await onDeleted();
  }

  function showTerminalState(job) {
    const hadFocus = buttonRow.contains(document.activeElement);
    const linkSelector = onDeleted ? "a.button" : "a.button.button-primary";
    const modelLink =
      job.model_id &&
      createElement(linkSelector, { href: `#/models/${job.model_id}` }, "Open the result");
    const deleteButton = onDeleted && createButton("Remove", deleteJob);
    setChildren(rowBody, renderTerminalMessage(job));
    setChildren(buttonRow, modelLink, deleteButton);
    if (hadFocus) {
      const focusTarget = buttonRow.firstChild ?? rowElement;
      focusTarget.focus();
    }
  }

  function updateRow(job) {
    if (isFinished) return;
    if (statusBadge.textContent !== job.status) {
      statusBadge.className = `status-badge status-${job.status}`;
      statusBadge.textContent = job.status;
    }
    progressBar.value = job.progress;
    progressText.textContent = formatJobProgress(job, Date.now() - renderedAtMs);
    if (isJobActive(job)) return;
    isFinished = true;
    showTerminalState(job);
    if (job.model_id && isJobActive(initialJob)) onSuccess?.();
  }

  async function pollJob() {
    while (!isFinished && !navigationSignal.aborted) {
      await sleepMs(POLL_INTERVAL_MS);
      const elapsedMs = Date.now() - renderedAtMs;
      if (!rowElement.isConnected && elapsedMs > DETACHED_ROW_TIMEOUT_MS) return;
      try {
        const job = await getJson(jobPath);
        updateRow(job);
      } catch (error) {
        const isClientError = error.status < 500;
        if (isClientError) {
          progressText.textContent = error.message;
          return;
        }
        progressText.textContent = "The server is not responding. The job is not lost; retrying…";
        await sleepMs(RETRY_DELAY_MS);
      }
    }
  }

  updateRow(initialJob);
  pollJob();
  return rowElement;
}

/**
 * Render the active jobs that match `filters`, and the most recent one if that failed.
 *
 * The returned element has an `addJob(job)` method that prepends a row.
 */
export async function renderActiveJobs(filters, navigationSignal, onSuccess) {
  const { items: jobs } = await getJson(`v1/jobs?${new URLSearchParams(filters)}`);
  const visibleJobs = jobs.filter(
    (job, index) => isJobActive(job) || (index === 0 && job.status === "failed"),
  );
  const jobRows = visibleJobs.map((job) => renderJobRow(job, navigationSignal, { onSuccess }));
  const jobList = createElement("div.job-list", jobRows);
  jobList.addJob = (job) => {
    const jobRow = renderJobRow(job, navigationSignal, { onSuccess });
    jobList.prepend(jobRow);
    jobRow.scrollIntoView({ block: "nearest" });
    if (job.model_id) onSuccess();
  };
  return jobList;
}

export async function renderJobListPage({ navigationSignal }) {
  async function renderJobs(jobs) {
    if (!jobs.length) {
      return createEmptyState(
        "No jobs yet. ",
        createLink("#/datasets", "Open a dataset"),
        " and choose Train.",
      );
    }
    const datasetNamesById = await fetchDatasetNames(jobs);
    const jobRows = jobs.map((job) => {
      const datasetLink = createDatasetLink(job.dataset_id, datasetNamesById);
      return renderJobRow(job, navigationSignal, {
        datasetLink,
        onDeleted: () => jobList.loadPage(),
      });
    });
    return createElement("div.job-list", jobRows);
  }

  const jobList = await createPaginatedList("v1/jobs", {}, renderJobs);
  return [
    renderPageHeader({ title: "Jobs", subtitle: "Training continues when you close this page." }),
    createCard("All jobs", jobList),
  ];
}
