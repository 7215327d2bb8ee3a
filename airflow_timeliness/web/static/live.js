// Brings the parts of a page that are marked data-live up to date, without moving the reader's place.

const FOCUSABLE = "a[href], button, summary";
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
    part.replaceChildren(...replacement.childNodes);
    if (focused) [...part.querySelectorAll(FOCUSABLE)].find((one) => identity(one) === focused)?.focus({ preventScroll: true });
  }
  return fits;
}
