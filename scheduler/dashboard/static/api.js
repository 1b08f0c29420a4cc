// Calls to the server. Each has a deadline, and fails with a sentence for people.
const READ_MS = 8000;
const CHANGE_MS = 10000;
const REPEAT_MS = 500;

// This is the path that a proxy serves fairq under, if any.
export const root = new URL("..", import.meta.url).pathname.slice(0, -1);
export const session = { user: null, admin: false, csrf: null };

// Whatever is on a page, in this tab or another, is then loaded again.
const otherTabs = new BroadcastChannel(`fairq${root}`);
otherTabs.onmessage = () => dispatchEvent(new Event("changed"));
export function announceChange() {
  dispatchEvent(new Event("changed"));
  otherTabs.postMessage(null);
}

// One with a `code` is the server's own refusal. After any other, the outcome is not known.
export class Trouble extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

export function withQuery(path, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((v) => [name, v]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value || value === 0)).toString();
  return text ? `${path}?${text}` : path;
}

// Gives the headers and the whole body.
export async function request(method, url, { body, headers, signal, patience = READ_MS } = {}) {
  const deadline = AbortSignal.timeout(patience);
  let response, bytes;
  try {
    response = await fetch(root + url, {
      method,
      headers: { "Content-Type": "application/json", "Fairq-Csrf": session.csrf ?? "", ...headers },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([deadline, signal].filter(Boolean)),
      cache: "no-store", // Otherwise the browser makes equal requests wait for each other.
    });
    bytes = new Uint8Array(await response.arrayBuffer());
  } catch {
    throw new Trouble(deadline.aborted ? "The server does not answer." : "The server cannot be reached.");
  }
  // A proxy that wants a login may answer with a page of its own.
  if (response.ok && !/^application\/(json|octet-stream)/.test(response.headers.get("Content-Type"))) {
    throw new Trouble("What came back is not an answer of fairq's.");
  }
  if (response.ok) return { headers: response.headers, bytes };
  if (response.status === 401 && session.user) dispatchEvent(new Event("unauthenticated"));
  if (response.headers.get("Content-Type") !== "application/problem+json") {
    throw new Trouble(`The server answered ${response.status}.`);
  }
  const { detail, code } = parse(bytes);
  throw new Trouble(detail, response.status < 500 || response.status === 507 ? code : undefined);
}

const parse = (bytes) => JSON.parse(new TextDecoder().decode(bytes));
export const get = async (path, options) => parse((await request("GET", `/api/v1${path}`, options)).bytes);

export async function askSession(method, options) {
  const { user } = session;
  Object.assign(session, parse((await request(method, "/session", options)).bytes));
  if (session.user !== user) announceChange();
  return { ...session };
}

export const consequencesOf = async (call, options) => parse((await request("POST", "/api/v1/consequences", { ...options, body: call })).bytes).consequences;

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// A change whose outcome is not known keeps its key for the next try, if it would make something
// new each time. Any other does no harm twice, and may be meant anew.
const MAKES_SOMETHING = /\/(retry|tokens)$/;
const unanswered = new Map();
// These say nothing of an earlier try.
const NOT_LOOKED_AT = ["too_many_requests", "unauthenticated", "forbidden"];

// It is applied once, and within CHANGE_MS or never. Until `onSent`, the `signal` calls it off.
export async function change(method, path, body, { signal, onSent, check }) {
  const { user } = session;
  // Nothing is left in the queue of a server that hangs. This also renews the CSRF token.
  const { now } = await askSession("GET", { signal }).catch((error) => {
    throw new Trouble(`${error.message} Nothing was sent.`);
  });
  if (session.user !== user) throw new Trouble(`${user} is no longer signed in. Nothing was sent.`);
  await check?.();
  signal.throwIfAborted();
  onSent();

  const asked = JSON.stringify([user, method, path, body]);
  let key = unanswered.get(asked) ?? newKey();
  const deadline = new Date(Date.parse(now) + CHANGE_MS).toISOString();
  const end = performance.now() + CHANGE_MS;
  try {
    for (let left = CHANGE_MS; left > 0; left = Math.ceil(end - performance.now())) {
      const headers = { "Idempotency-Key": key, "Fairq-Deadline": deadline };
      try {
        const { bytes } = await request(method, `/api/v1${path}`, { body, headers, patience: left });
        unanswered.delete(asked);
        return parse(bytes);
      } catch (error) {
        if (!error.code) {
          if (MAKES_SOMETHING.test(path)) unanswered.set(asked, key);
        } else if (!NOT_LOOKED_AT.includes(error.code) && unanswered.delete(asked) && error.code === "expired") {
          key = newKey(); // So the earlier try was never applied.
        } else {
          throw error;
        }
        await new Promise((done) => setTimeout(done, REPEAT_MS));
      }
    }
    throw new Trouble("No answer came. If it has not been applied by now, it never will be. It is safe to try again.");
  } finally {
    announceChange();
  }
}
