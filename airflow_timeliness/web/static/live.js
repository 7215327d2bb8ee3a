// Brings the parts of a page that are marked data-live up to date, without moving the reader's place.

const FOCUSABLE = "a[href], button, summary, input";
const identity = (element) => [element.getAttribute("href"), element.ariaLabel, element.closest("form")?.getAttribute("action"), element.parentElement.id].join();

/** Returns false if the new page has other parts than this one. */
export function update(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  let fits = true;
  for (const part of document.querySelectorAll("[data-live]")) {
    const replacement = fresh.getElementById(part.id);
    if (!replacement) {
      fits = false;
      continue;
    }
    for (const details of part.querySelectorAll("details[id]")) {
      fresh.getElementById(details.id)?.toggleAttribute("open", details.open);
    }
    for (const kept of part.querySelectorAll("[data-kept]")) {
      fresh.getElementById(kept.id)?.replaceWith(kept.cloneNode(true));
    }
    if (part.innerHTML === replacement.innerHTML) continue;
    const focused = part.contains(document.activeElement) && identity(document.activeElement);
    const scrolled = [...part.querySelectorAll(".view[id]")].map((view) => [view.id, view.scrollLeft]);
    part.replaceChildren(...replacement.childNodes);
    for (const [id, left] of scrolled) document.getElementById(id)?.scrollTo({ left });
    if (focused) [...part.querySelectorAll(FOCUSABLE)].find((one) => identity(one) === focused)?.focus({ preventScroll: true });
  }
  return fits;
}

/** An answer that is not the page that was asked for. */
export class Refusal extends Error {
  constructor(response, html) {
    const page = new DOMParser().parseFromString(html, "text/html");
    const needsLogin = response.status === 401;
    super(needsLogin ? "Your login has ended." : (page.getElementById("error")?.textContent ?? `Airflow answered ${response.status}.`));
    this.needsLogin = needsLogin;
  }
}

/** Sends a form. Gives the page that comes back, and its address if the form has led to another. */
export async function post(address, body, signal) {
  const response = await fetch(address, { method: "POST", body, signal });
  const html = await response.text();
  // A proxy may answer in our place, or lead to its own login.
  if (response.headers.get("Timeliness-Page") !== "content") throw new Refusal(response, html);
  return { html, leadsTo: response.redirected && response.url };
}
