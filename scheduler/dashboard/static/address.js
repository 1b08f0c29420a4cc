// The address bar, which holds all of a page's state, and the place that Back returns to.
import { root, withQuery } from "./api.js";

const NOTE_MS = 200;
const RESTORE_MS = 10000;

export const path = () => location.pathname.slice(root.length);
export const query = () => Object.fromEntries(new URLSearchParams(location.search));
// Any other choice begins at the first page again.
export const here = (changes) => withQuery(location.pathname, { ...query(), page: "", cursor: "", ...changes });
export const link = (to, parameters = {}) => withQuery(root + to, parameters);

let noting, restoring;
const noteScroll = () => restoring || history.replaceState({ scrollY }, "");

export function go(url) {
  const isSamePage = new URL(url, location.href).pathname === location.pathname;
  noteScroll();
  stopRestoring();
  history.pushState(null, "", url);
  dispatchEvent(new Event("navigated"));
  if (!isSamePage) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
}

// Changes the address, and draws nothing.
export const remember = (changes) => history.replaceState(history.state, "", withQuery(location.pathname, { ...query(), ...changes }));

// The page grows as its parts arrive, so this goes on until the reader takes over.
function restoreScroll() {
  stopRestoring();
  const top = history.state?.scrollY;
  if (top === undefined) return;
  const observer = new ResizeObserver(() => scrollTo(0, top));
  observer.observe(document.body);
  restoring = { observer, timer: setTimeout(stopRestoring, RESTORE_MS) };
}

function stopRestoring() {
  restoring?.observer.disconnect();
  clearTimeout(restoring?.timer);
  clearTimeout(noting);
  restoring = null;
}

history.scrollRestoration = "manual";
restoreScroll();
for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, stopRestoring, { passive: true });
addEventListener("scroll", () => {
  clearTimeout(noting);
  noting = setTimeout(noteScroll, NOTE_MS);
});
addEventListener("popstate", () => {
  restoreScroll();
  dispatchEvent(new Event("navigated"));
});
addEventListener("click", (event) => {
  const clicked = event.target.closest("a[href^='/']:not([download], [rel=external])");
  if (clicked && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(clicked.href);
  }
});
