// The rule editor: shows the fields of the chosen mode, and checks and previews the rule while it is typed.
import { update } from "./live.js";

const PAUSE_MS = 350;
const form = document.getElementById("editor");
const preview = document.getElementById("preview");
let timer;
let request;

function showFieldsOfMode() {
  for (const field of form.querySelectorAll("[data-modes]")) {
    field.hidden = !field.dataset.modes.split(" ").includes(form.elements.mode.value);
  }
}

async function check() {
  request?.abort();
  request = new AbortController();
  try {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch(form.getAttribute("action"), { method: "POST", body, signal: request.signal });
    if (!response.ok) throw new Error(`Airflow answered ${response.status}`);
    update(await response.text());
  } catch (error) {
    if (error.name === "AbortError") return;
    preview.textContent = `There is no preview: ${error.message}.`;
  }
  preview.ariaBusy = "false";
  for (const field of form.querySelectorAll("[aria-invalid]")) {
    field.ariaInvalid = String(Boolean(document.getElementById(`${field.name}-problem`).textContent));
  }
}

form.addEventListener("input", () => {
  showFieldsOfMode();
  preview.ariaBusy = "true";
  clearTimeout(timer);
  timer = setTimeout(check, PAUSE_MS);
});

form.addEventListener("submit", (event) => {
  if (event.submitter?.value !== "preview") return;
  event.preventDefault();
  check();
});

document.getElementById("zones")?.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option(zone)));
if (form.querySelector("fieldset:enabled")) form.querySelector("[aria-invalid=true]")?.focus();
