// For a form that takes a while to fill in: previews it while it is typed, and keeps its draft whatever happens.
// It is sent in the background, so that a failure leaves it on the screen, and kept in the tab for after a login or reload.
import { Refusal, post, update } from "./live.js";

const PAUSE_MS = 350;
const theForm = () => document.querySelector("form[data-draft]");
const address = theForm().getAttribute("action");
const KEY = `timeliness_draft ${address}`;
let timer;
let request;
let isSending = false;

const entries = (submitter) => new URLSearchParams(new FormData(theForm(), submitter));
const keep = () => sessionStorage.setItem(KEY, entries());
const forget = () => sessionStorage.removeItem(KEY);

function tell(failure) {
  const notice = document.getElementById("unsent");
  notice.hidden = !failure;
  if (!failure) return;
  notice.querySelector("[data-reason]").textContent = failure instanceof Refusal ? failure.message : "Airflow does not answer.";
  notice.querySelector("[data-login]").hidden = !failure.needsLogin;
}

function showPage(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  document.querySelector("main").replaceChildren(...fresh.querySelector("main").childNodes);
  document.dispatchEvent(new Event("timeliness:shown"));
}

async function showPreview() {
  request?.abort();
  request = new AbortController();
  const body = entries();
  body.set("action", "preview");
  try {
    update((await post(address, body, request.signal)).html);
    tell(null);
  } catch (failure) {
    if (failure.name === "AbortError") return;
    tell(failure);
  }
  document.getElementById("preview").ariaBusy = "false";
  document.dispatchEvent(new Event("timeliness:previewed"));
}

async function send(body) {
  clearTimeout(timer);
  request?.abort();
  isSending = true;
  try {
    const { html, leadsTo } = await post(address, body);
    if (leadsTo) {
      forget();
      location.assign(leadsTo);
      return false;
    }
    showPage(html);
    isSending = false;
    return true;
  } catch (failure) {
    tell(failure);
    document.getElementById("unsent").scrollIntoView({ block: "nearest" });
    isSending = false;
    return false;
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.form !== theForm()) return;
  keep();
  document.getElementById("preview").ariaBusy = "true";
  clearTimeout(timer);
  timer = setTimeout(showPreview, PAUSE_MS);
});

document.addEventListener("submit", async (event) => {
  if (event.target !== theForm()) return;
  event.preventDefault();
  if (event.submitter?.value === "preview") return showPreview();
  if (isSending || !(await send(entries(event.submitter)))) return;
  if (sessionStorage.getItem(KEY)) keep();
  document.querySelector("main [role=alert]:not([hidden] *)")?.scrollIntoView({ block: "nearest" });
});

document.addEventListener("click", ({ target }) => target.closest("[data-discard]") && forget());

const draft = sessionStorage.getItem(KEY);
if (draft && (await send(new URLSearchParams(`${draft}&action=preview`)))) document.getElementById("restored").hidden = false;
