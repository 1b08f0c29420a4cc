// The one way to load things. What is shown is loading, live, stale, failed or gone, and says so.
import { get } from "./api.js";
import { clock, sentence } from "./format.js";
import { html, useEffect, useRef, useState } from "./vendor/htm-preact.js";

export const SLOW_MS = 10000;
const POLL_MS = 2000;
const LATE_MS = 3000;
// Each failure in a row allows the next try longer, in case the answer is only slow.
const PATIENCE_MS = [8000, 15000, 30000];

export function useEvent(name, listener) {
  useEffect(() => {
    addEventListener(name, listener);
    return () => removeEventListener(name, listener);
  }, []);
}

// Runs `read` now, after every change, and every `period` while the tab is in view. What it gave
// for another `key` is never shown.
export function useLoad(read, key, period = POLL_MS) {
  const [state, setState] = useState({});
  const latest = useRef({}).current;
  Object.assign(latest, { read, period });
  useEffect(() => {
    let timer, underWay;
    let failures = 0;
    const show = (news) => setState((old) => ({ ...(old.key === key && old), key, ...news }));
    const stop = () => {
      clearTimeout(timer);
      underWay?.abort();
    };
    const load = async () => {
      stop();
      const { signal } = (underWay = new AbortController());
      const began = performance.now();
      timer = setTimeout(() => show({ isLate: true }), LATE_MS);
      const patience = PATIENCE_MS[failures] ?? PATIENCE_MS.at(-1);
      const news = await latest.read({ signal, patience }).then(
        (data) => ({ data, at: Date.now(), error: null }),
        (error) => (["not_found", "forbidden"].includes(error.code) ? { error, data: null } : { error }),
      );
      if (signal.aborted) return;
      clearTimeout(timer);
      failures = news.error ? failures + 1 : 0;
      show({ ...news, isLate: false });
      // What costs the server much is asked for less often.
      const rest = Math.max(latest.period, Math.min(SLOW_MS, 5 * (performance.now() - began)));
      if (!document.hidden) timer = setTimeout(load, news.error ? POLL_MS : rest);
    };
    const wakers = ["changed", "visibilitychange", "online"];
    wakers.forEach((name) => addEventListener(name, load));
    (latest.load = load)();
    return () => {
      stop();
      wakers.forEach((name) => removeEventListener(name, load));
    };
  }, [key]);
  const own = state.key === key ? state : {};
  return { ...own, isStale: own.error || own.isLate, reload: () => latest.load() };
}

export const useData = (path, period) => useLoad(async (options) => path && get(path, options), path, period);

// Says how a load stands, unless all is well. `what` names it.
export function LoadState({ from: { data, at, error, isLate, isStale, reload }, what }) {
  if (error?.code === "not_found") {
    return html`<p class="gone" role="alert"><strong>${at ? "Gone." : "Not found."}</strong> ${sentence(error.message)}</p>`;
  }
  const cause = error ? sentence(error.message) : "The server is slow to answer.";
  const retry = html`<button type="button" onClick=${reload}>Try now</button>`;
  if (data) {
    return isStale && html`<p class="stale-note" role="status"><span><strong>Not live:</strong> as of ${clock(at)}. ${cause}</span>${retry}</p>`;
  }
  if (error) return html`<p class="trouble failed" role="alert"><span><strong>Could not load ${what}.</strong> ${cause}</span>${retry}</p>`;
  return html`<p class="quiet loading" role="status">Loading ${what}…${isLate && ` ${cause}`}</p>`;
}

export const Loaded = ({ from, what, children }) => html`<div class=${from.data && from.isStale ? "stale" : undefined}>
  <${LoadState} from=${from} what=${what} /><div class="loaded">${from.data && children(from.data)}</div>
</div>`;
