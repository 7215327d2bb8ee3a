// What every page does in the browser.
import { update } from "./live.js";

const REFRESH_SECONDS = 15;
const { root, airflowRoot, zone } = document.documentElement.dataset;

// The confirmation of a change should not come back with a reload or a shared link.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

async function refresh() {
  if (document.hidden || !getSelection().isCollapsed) return;
  const stale = document.getElementById("stale");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_SECONDS * 1000) });
    const isOurs = new URL(response.url).pathname === location.pathname;
    stale.hidden = isOurs && response.ok;
    if (stale.hidden && !update(await response.text())) location.reload();
  } catch {
    stale.hidden = false;
  }
  showLatestRun();
}

if ("refresh" in document.body.dataset) {
  setInterval(refresh, REFRESH_SECONDS * 1000);
  document.addEventListener("visibilitychange", refresh);
}

// Asked of Airflow's own API, so that the reader learns only what their permissions on that DAG allow.
async function showLatestRun() {
  const place = document.querySelector("[data-latest-run]");
  if (!place) return;
  const dag = `dags/${encodeURIComponent(place.dataset.latestRun)}`;
  const response = await fetch(`${airflowRoot}/api/v2/${dag}/dagRuns?limit=1&order_by=-run_after`).catch(() => null);
  const run = response?.ok && (await response.json()).dag_runs[0];
  if (!run) return;
  const link = document.createElement("a");
  link.href = `${airflowRoot}/${dag}/runs/${encodeURIComponent(run.dag_run_id)}`;
  link.dataset.airflow = "";
  link.textContent = "Its latest run";
  const style = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", timeZone: zone || "UTC", timeZoneName: "short" };
  const ended = run.end_date ? ` on ${new Date(run.end_date).toLocaleString("en-GB", style)}` : "";
  place.replaceChildren(link, ` ${{ success: "succeeded", failed: "failed" }[run.state] ?? `is ${run.state}`}${ended}.`);
}
showLatestRun();

document.addEventListener("click", async (event) => {
  // Airflow's own pages belong in its window, and its frame allows no target="_top". Its router follows the history.
  const link = event.target.closest("a[data-airflow]");
  if (link && window.frameElement && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    parent.history.pushState(null, "", link.href);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  }

  const copy = event.target.closest("[data-copy-link]");
  if (copy) {
    try {
      await navigator.clipboard.writeText(location.href);
      copy.textContent = "Copied";
    } catch {
      // There is no clipboard over plain HTTP.
      const field = Object.assign(document.createElement("input"), { value: location.href, readOnly: true, ariaLabel: "Link" });
      copy.replaceWith(field);
      field.select();
    }
  }
});

// A double click must not skip two deadlines.
const sent = new Set();
addEventListener("pageshow", () => sent.clear());
addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.method !== "post") return;
  if (sent.has(event.target)) event.preventDefault();
  sent.add(event.target);
});

const filters = document.querySelector("[data-filters]");
filters?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
// Picking from a list, or clearing a field with its cross, applies at once. Typing waits for Enter.
filters?.addEventListener("input", ({ target, inputType }) => {
  if (target.type === "search" && (!inputType || inputType === "insertReplacementText")) filters.requestSubmit();
});

async function offerLabels() {
  const response = await fetch(`${root}/api/v1/labels`);
  if (!response.ok) return;
  for (const [list, labels] of Object.entries(await response.json())) {
    document.getElementById(list).replaceChildren(...labels.map((label) => new Option(label)));
  }
}
for (const sign of ["pointerenter", "focusin"]) filters?.addEventListener(sign, offerLabels, { once: true });
