// What every page does in the browser.
import { post, update } from "./live.js";

const REFRESH_SECONDS = 15;
const { root, airflowRoot, zone } = document.documentElement.dataset;

// The confirmation of a change should not come back with a reload or a shared link.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  for (const key of ["done", "count"]) address.searchParams.delete(key);
  history.replaceState(null, "", address);
}

async function refresh() {
  // A refresh would take the selected text away from under the reader.
  const isPaused = !getSelection().isCollapsed;
  document.getElementById("paused").hidden = !isPaused;
  if (document.hidden || isPaused) return;
  const stale = document.getElementById("stale");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_SECONDS * 1000) });
    // The login and a proxy's answer are not ours. A page that has gone, or leads on to another, is loaded afresh.
    const kind = response.headers.get("Timeliness-Page");
    stale.hidden = kind === "content" || (kind === "error" && response.status === 404);
    if (stale.hidden && !update(await response.text())) location.reload();
  } catch {
    stale.hidden = false;
  }
  showLatestRun();
}

if ("refresh" in document.body.dataset) {
  setInterval(refresh, REFRESH_SECONDS * 1000);
  document.addEventListener("visibilitychange", refresh);
  document.addEventListener("selectionchange", () => {
    if (getSelection().isCollapsed && !document.getElementById("paused").hidden) refresh();
  });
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
    parent.history.pushState(null, "", link.getAttribute("href"));
    parent.dispatchEvent(new PopStateEvent("popstate"));
  }

  // The login cannot be shown in the frame, which may not navigate Airflow's window either. A link in that window may.
  const login = event.target.closest("a[data-login]");
  if (login && window.frameElement) {
    event.preventDefault();
    Object.assign(parent.document.createElement("a"), { href: login.href }).click();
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

// Airflow's own link to us does nothing while we are open, as its address stays the same.
if (window.frameElement) {
  const untilGone = new AbortController();
  addEventListener("pagehide", () => untilGone.abort());
  parent.document.addEventListener("click", (event) => {
    const isOurLink = event.target.closest("a")?.pathname?.endsWith("/plugin/timeliness");
    if (isOurLink && !(event.ctrlKey || event.metaKey || event.shiftKey)) location.assign(`${root}/`);
  }, { capture: true, signal: untilGone.signal });
}

// A form that leads back to this page is sent in the background, so that the reader keeps their place.
async function sendInPlace(form) {
  const answer = await post(form.action, new URLSearchParams(new FormData(form))).catch(() => null);
  // Sent once more in the open, a form that failed leads to a page that says why.
  if (!answer?.leadsTo) return form.submit();
  // The last confirmation has faded, and one in the same words would not replace it.
  document.getElementById("done").replaceChildren();
  if (!update(answer.html)) location.assign(answer.leadsTo);
  underWay.delete(form);
}

// A double click must not do a thing twice.
const underWay = new WeakSet();
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.method !== "post") return;
  if (underWay.has(form)) return event.preventDefault();
  underWay.add(form);
  if (form.elements.back) {
    event.preventDefault();
    sendInPlace(form);
  }
});

// Pointing at a box of a lineage picture picks out its edges.
function lightEdges({ target }) {
  const group = target.closest?.("[data-group]")?.dataset.group;
  for (const edge of document.querySelectorAll("[data-joins]")) edge.classList.toggle("lit", edge.dataset.joins.split(" ").includes(group));
}
for (const sign of ["pointerover", "focusin"]) document.addEventListener(sign, lightEdges);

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
