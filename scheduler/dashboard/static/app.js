// Signing in, the frame of every page, and which page an address is.
import { Batch, Batches, Jobs } from "./batches.js";
import { Instance, Pools, Requests, Usage, Users } from "./cluster.js";
import { announce, change, go, request, root, session, useData, useEvent } from "./data.js";
import { moment } from "./format.js";
import { Job } from "./job.js";
import { Overview } from "./overview.js";
import { Empty, submitted } from "./parts.js";
import { html, render, useRef, useState } from "./vendor/htm-preact.js";

const PAGES = [
  [/^\/$/, Overview],
  [/^\/batches$/, Batches],
  [/^\/batches\/(?<id>\d+)$/, Batch],
  [/^\/batches\/(?<batch>\d+)\/jobs\/(?<id>\d+)$/, Job],
  [/^\/jobs$/, Jobs],
  [/^\/pools$/, Pools],
  [/^\/instances\/(?<name>\w[\w.@-]*)$/, Instance],
  [/^\/users$/, () => (session.admin ? html`<${Users} />` : html`<${Empty} says="This page is for admins." />`)],
  [/^\/usage$/, Usage],
  [/^\/requests$/, Requests],
  [/^/, () => html`<${Empty} says="There is no such page."><a href="${root}/">Go to the overview.</a><//>`],
];

const askSession = async (method, body) => (await request(method, "/session", body)).json();
const Brand = () => html`<a class="brand" href="${root}/"><img src="${root}/static/icon.svg" alt="" />fairq</a>`;

function SignIn({ trouble: atFirst }) {
  const [trouble, setTrouble] = useState(atFirst);
  const signIn = (values) => askSession("POST", values).then((begun) => announce("session", begun), (error) => setTrouble(error.message));
  return html`<main class="sign-in"><form class="card" onSubmit=${submitted(signIn)}>
    <${Brand} /><h1>Sign in</h1>
    <label>Your token<input name="token" type="password" required autofocus autocomplete="off" /></label>
    ${trouble && html`<p class="trouble" role="alert">${trouble}</p>`}
    <button class="primary">Sign in</button>
    <p class="quiet">An admin makes one with <code>fairq user token NAME</code>.</p>
  </form></main>`;
}

// The button that has the focus goes when the freeze changes.
async function setFreeze(settings) {
  await change("PUT", "/freeze", settings);
  document.querySelector("dialog")?.close();
  document.querySelector("#page").focus();
}

function FreezeButton() {
  const dialog = useRef();
  const freeze = ({ reason }) => setFreeze({ frozen: true, reason: reason || null });
  return html`<button onClick=${() => dialog.current.showModal()}>Freeze…</button>
    <dialog ref=${dialog} aria-label="Freeze the scheduler"><form onSubmit=${submitted(freeze)}>
      <h2>Freeze the scheduler</h2>
      <p>No job starts and no instance is created. Running jobs go on, and submissions queue.</p>
      <label>Reason<input name="reason" maxlength="1000" /></label>
      <div class="row"><button class="primary">Freeze</button><button type="button" onClick=${() => dialog.current.close()}>Not now</button></div>
    </form></dialog>`;
}

function Frame() {
  const freeze = useData("/freeze").data;
  const [refusal, setRefusal] = useState();
  useEvent("refused", (event) => setRefusal(event.detail));
  useEvent("changed", () => setRefusal());
  const path = location.pathname.slice(root.length);
  const [pattern, Page] = PAGES.find(([candidate]) => candidate.test(path));
  const sections = ["Overview", "Batches", "Jobs", "Pools", ...(session.admin ? ["Users"] : []), "Usage", "Requests"];
  const link = (name, n) => {
    const href = n ? `/${name.toLowerCase()}` : "/";
    return html`<a href=${root + href} aria-current=${path.split("/")[1] === href.slice(1) && "page"}>${name}</a>`;
  };
  return html`<a class="skip" href="#page">Skip to the page</a>
    <header class="top">
      <${Brand} /><nav aria-label="Sections">${sections.map(link)}</nav>
      <div class="links">
        ${session.admin && freeze && !freeze.frozen && html`<${FreezeButton} />`}
        <span class="quiet">${session.user}</span>
        <button onClick=${async () => announce("session", await askSession("DELETE"))}>Sign out</button>
      </div>
    </header>
    ${freeze?.frozen && html`<div class="frozen" role="status">
      <span><strong>Frozen</strong> by ${freeze.set_by} on ${moment(freeze.set_at)}${freeze.reason && `: ${freeze.reason}`}. No job starts.</span>
      ${session.admin && html`<button onClick=${() => setFreeze({ frozen: false })}>Unfreeze</button>`}
    </div>`}
    <main id="page" tabindex="-1">
      ${refusal && html`<p class="trouble row apart" role="alert">${refusal}<button onClick=${() => setRefusal()}>Dismiss</button></p>`}
      <${Page} key=${path} ...${pattern.exec(path).groups} />
    </main>`;
}

function draw(trouble) {
  render(session.user ? html`<${Frame} />` : html`<${SignIn} trouble=${trouble} />`, document.body);
}

// Its relative address would be looked up again from each page.
document.querySelector("link[rel=icon]").href = `${root}/static/icon.svg`;
addEventListener("popstate", () => draw());
addEventListener("session", ({ detail }) => draw(void Object.assign(session, detail)));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']:not([download])");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(link.href);
  }
});

const code = new URLSearchParams(location.hash.slice(1)).get("code");
let trouble;
try {
  Object.assign(session, await askSession("GET"));
  if (code) {
    history.replaceState(null, "", location.pathname);
    Object.assign(session, await askSession("POST", { code }));
  }
} catch (error) {
  trouble = error.message;
}
draw(trouble);
