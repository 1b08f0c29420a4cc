// The one way to change things. A control acts once, is busy meanwhile, and answers beside itself.
import { change, consequencesOf } from "./api.js";
import { Field, changedValues, fieldOf } from "./fields.js";
import { sentence } from "./format.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "./vendor/htm-preact.js";

// A button may turn into its opposite, so it rests for longer than a key takes to bounce.
const REST_MS = 400;
const ANSWER_MS = 8000;

// The second click of two would hit whatever the first has put there.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button:not(.repeats)")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

// The control that had the focus may have gone with what it changed.
const keepFocus = () => void setTimeout(() => {
  if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
});

class Unconfirmed extends Error {
  constructor(consequences) {
    super();
    this.consequences = consequences;
  }
}

// `act` is given `send`, which makes a change. What it gives, or throws, is the answer.
// If it `warns`, a change that has consequences is sent only once they have been shown.
export function useAction(act, { restMs = REST_MS, warns } = {}) {
  const [state, setState] = useState({});
  const [underWay, shown] = [useRef(), useRef()];
  const confirm = async (call, signal) => {
    const consequences = await consequencesOf(call, { signal }).catch((error) => {
      throw error.code ? error : new Error(`${error.message} Nothing was sent.`);
    });
    // Their figures may move on between two presses.
    const [before, now] = [shown.current, JSON.stringify([call, consequences.length])];
    shown.current = now;
    if (consequences.length && before !== now) throw new Unconfirmed(consequences);
  };
  useEffect(() => keepFocus, []);
  const run = async (...values) => {
    if (underWay.current) return;
    const { signal } = (underWay.current = new AbortController());
    const onSent = () => setState({ isBusy: true, isSent: true });
    setState({ isBusy: true });
    const send = (method, path, body) => change(method, path, body, { signal, onSent, check: warns && (() => confirm({ method, path, body }, signal)) });
    let outcome;
    try {
      outcome = { answer: (await act(send, ...values)) ?? "" };
    } catch (error) {
      outcome = signal.aborted ? {} : error.consequences ? { consequences: error.consequences } : { error };
    }
    setState({ ...outcome, isBusy: true });
    await new Promise((done) => setTimeout(done, restMs));
    underWay.current = null;
    setState(outcome);
  };
  return { ...state, run, abandon: () => underWay.current?.abort() };
}

// Gives an `act` that makes one call with no body.
export const sends = (method, path, answer) => (send) => send(method, path).then(() => answer);

export function Answer({ of: { answer, error } }) {
  const element = useRef();
  const [old, setOld] = useState();
  useEffect(() => {
    setOld(null);
    if (error) element.current.scrollIntoView({ block: "nearest", inline: "nearest" });
    const timer = answer && setTimeout(() => setOld(answer), ANSWER_MS);
    return () => clearTimeout(timer);
  }, [answer, error?.message]);
  if (error) return html`<span class="answer bad" role="alert" ref=${element}>${sentence(error.message)}</span>`;
  return answer && answer !== old && html`<span class="answer good" role="status">${answer}</span>`;
}

// A disabled button would lose the focus.
export const Button = ({ action: { isBusy, answer, error, consequences }, ...rest }) =>
  html`<button aria-disabled=${isBusy && "true"} aria-busy=${isBusy && answer === undefined && !error && !consequences && "true"} ...${rest} />`;

// `about` tells a screen reader which of many like buttons it is.
export function Action({ label, about, act, kind }) {
  const action = useAction(act);
  return html`<span class="control">
    <${Button} action=${action} class=${kind} aria-label=${about && `${label} ${about}`} onClick=${() => action.run()}>${label}<//>
    <${Answer} of=${action} />
  </span>`;
}

// This button opens a form. `act` also gets the values of those `fields` that differ from
// `present`, and `present` as it was at the opening. An answer that is not text is shown in the dialog.
export function Ask({ label, about, kind, ...form }) {
  const [opened, setOpened] = useState(null);
  const [answer, setAnswer] = useState();
  useEffect(() => keepFocus, []);
  const open = () => {
    setAnswer();
    setOpened({ present: form.present ?? {} });
  };
  const onClose = (said) => {
    setOpened(null);
    setAnswer(said);
  };
  return html`<span class="control">
    <button class=${kind} aria-label=${about && `${label} ${about}`} aria-haspopup="dialog" onClick=${open}>${label}…</button>
    <${Answer} of=${{ answer }} />
    ${opened && html`<${Dialog} verb=${label} kind=${kind} ...${form} ...${opened} onClose=${onClose} />`}
  </span>`;
}

function Dialog({ title, verb, kind, fields = [], present, act, onClose, children }) {
  const dialog = useRef();
  const action = useAction((send, form) => act(send, changedValues(fields, present, form), present), { warns: true });
  const { answer, isSent, consequences } = action;
  const isText = typeof answer === "string";
  useLayoutEffect(() => dialog.current.showModal(), []);
  useLayoutEffect(() => {
    if (isText) dialog.current.close();
    else if (answer) dialog.current.querySelector("input, button").focus();
  }, [answer]);
  const wrong = action.error && fieldOf(action.error, fields);
  useLayoutEffect(() => void (wrong && dialog.current.querySelector(`[name=${wrong.name}]`).focus()), [action.error]);
  const submit = (event) => {
    event.preventDefault();
    action.run(event.target);
  };
  // Once a change has left, closing could no longer call it off.
  const stay = (event) => isSent && (event.key ?? "Escape") === "Escape" && event.preventDefault();
  const closed = () => {
    if (isSent) return dialog.current.showModal();
    action.abandon();
    onClose(isText ? answer : undefined);
  };
  const close = () => isSent || dialog.current.close();
  // An answer such as a token is shown only once, and "Done" appears where the pointer just clicked.
  const done = () => action.isBusy || close();
  return html`<dialog ref=${dialog} class=${fields.length > 4 ? "large" : undefined} aria-label=${title} onKeyDown=${stay} onCancel=${stay} onClose=${closed}>
    <h2>${title}</h2>
    ${answer && !isText
      ? html`${answer}<div class="buttons"><${Button} action=${action} onClick=${done}>Done<//></div>`
      : html`<form onSubmit=${submit}>
          ${children && html`<p>${children}</p>`}
          <div class="fields">${fields.map((field) => html`<${Field} field=${field} value=${present[field.name]} />`)}</div>
          <div class="buttons">
            ${consequences && html`<div class="warning consequences" role="alert">${consequences.map((each) => html`<p>${sentence(each)}</p>`)}</div>`}
            <${Button} action=${action} class=${kind === "danger" || consequences ? "primary danger" : "primary"}>${verb}${consequences && " anyway"}<//>
            <button type="button" autofocus=${!fields.length} aria-disabled=${isSent && "true"} onClick=${close}>Not now</button>
            <${Answer} of=${{ error: wrong || action.error }} />
          </div>
        </form>`}
  </dialog>`;
}
