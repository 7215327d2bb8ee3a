// The rule editor: shows the fields of the chosen mode, and marks those that are wrong.
import "./drafts.js";

function showFieldsOfMode() {
  for (const field of document.querySelectorAll("[data-modes]")) {
    field.hidden = !field.dataset.modes.split(" ").includes(document.getElementById("editor").elements.mode.value);
  }
}

function markProblems() {
  for (const field of document.querySelectorAll("[aria-invalid]")) {
    field.ariaInvalid = String(Boolean(document.getElementById(`${field.name}-problem`).textContent));
  }
}

function prepare() {
  document.getElementById("zones")?.replaceChildren(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option(zone)));
  document.querySelector("[aria-invalid=true]:enabled")?.focus();
}

document.addEventListener("input", showFieldsOfMode);
document.addEventListener("timeliness:previewed", markProblems);
document.addEventListener("timeliness:shown", prepare);
prepare();
