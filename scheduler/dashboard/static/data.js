// Calls to the API, and the address bar, which holds all of a page's state.
import { useEffect, useState } from "./vendor/htm-preact.js";

const POLL_MS = 2000;

// The path that a proxy serves fairq under, if any.
export const root = new URL("..", import.meta.url).pathname.slice(0, -1);
export const session = { user: null, admin: false, csrf: null };
export const announce = (name, detail) => dispatchEvent(new CustomEvent(name, { detail }));

export function useEvent(name, listener, keys = []) {
  useEffect(() => {
    addEventListener(name, listener);
    return () => removeEventListener(name, listener);
  }, keys);
}

export function withQuery(path, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((v) => [name, v]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text ? `${path}?${text}` : path;
}

export async function request(method, url, body) {
  const headers = { "Content-Type": "application/json", "Fairq-Csrf": session.csrf ?? "" };
  const response = await fetch(root + url, { method, headers, body: body && JSON.stringify(body) });
  if (response.ok) return response;
  if (response.status === 401 && session.user) announce("session", { user: null });
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the server answered ${response.status}`);
}

export const call = async (method, path, body) => (await request(method, `/api/v1${path}`, body)).json();

// Gives the answer, or shows the refusal and gives nothing.
export async function change(method, path, body) {
  try {
    const answer = await call(method, path, body);
    announce("changed");
    return answer;
  } catch (error) {
    announce("refused", error.message);
  }
}

// Runs `read` now, after every change, and every `period` while the tab is in view.
export function usePolling(read, keys, period = POLL_MS) {
  const [state, setState] = useState({});
  const key = JSON.stringify(keys);
  useEffect(() => {
    let timer;
    let latest = 0;
    const poll = async () => {
      clearTimeout(timer);
      const mine = ++latest;
      const next = await read().then((data) => ({ data }), (error) => ({ error }));
      if (mine !== latest) return;
      setState((old) => ({ key, data: old.key === key ? old.data : undefined, ...next }));
      if (!document.hidden) timer = setTimeout(poll, period);
    };
    const wakers = ["changed", "visibilitychange"];
    wakers.forEach((name) => addEventListener(name, poll));
    poll();
    return () => {
      latest++;
      clearTimeout(timer);
      wakers.forEach((name) => removeEventListener(name, poll));
    };
  }, [key]);
  return state;
}

export const useData = (path, period) => usePolling(async () => path && call("GET", path), [path], period);

export const query = () => Object.fromEntries(new URLSearchParams(location.search));
export const here = (changes) => withQuery(location.pathname, { ...query(), page: "", ...changes });

export function go(url) {
  const samePage = new URL(url, location.href).pathname === location.pathname;
  history.pushState(null, "", url);
  announce("popstate");
  if (!samePage) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
}
