// The frame of every page, and which page an address is.
import { Action, Ask } from "./actions.js";
import { link, path } from "./address.js";
import { askSession, session } from "./api.js";
import { Batch } from "./batch.js";
import { Batches, Jobs } from "./batches.js";
import { field } from "./fields.js";
import { moment } from "./format.js";
import { Job } from "./job.js";
import { LoadState, SLOW_MS, useData, useEvent, useLoad } from "./loading.js";
import { Overview } from "./overview.js";
import { Empty } from "./parts.js";
import { Projects, Users } from "./people.js";
import { Policy } from "./policy.js";
import { Instance, Pools } from "./pools.js";
import { Requests } from "./requests.js";
import { Schedules } from "./schedules.js";
import { Shares } from "./shares.js";
import { Brand, SignIn, arrive } from "./sign-in.js";
import { Terminal, Tokens } from "./tokens.js";
import { Usage } from "./usage.js";
import { html, render, useReducer } from "./vendor/htm-preact.js";

const SECTIONS = { Batches, Jobs, Schedules, Shares, Pools, Policy, Projects, Users, Usage, Requests };
const PAGES = [
  [/^\/$/, Overview],
  ...Object.entries({ ...SECTIONS, Tokens, Terminal }).map(([name, Page]) => [new RegExp(`^/${name.toLowerCase()}$`), Page]),
  [/^\/batches\/(?<id>\d+)$/, Batch],
  [/^\/batches\/(?<batch>\d+)\/jobs\/(?<id>\d+)$/, Job],
  [/^\/instances\/(?<name>\w[\w.@-]*)$/, Instance],
  [/^/, () => html`<${Empty} says="There is no such page."><a href=${link("/")}>Go to the overview.</a><//>`],
];

const setFreeze = async (send, settings) => void (await send("PUT", "/freeze", settings));

const Freeze = () => html`<${Ask} label="Freeze" title="Freeze the scheduler" fields=${[field("reason", "Reason")]}
  act=${(send, { reason }) => setFreeze(send, { frozen: true, reason })}>No job starts and no instance is created. Running jobs go on, and submissions queue.<//>`;

const Frozen = ({ freeze }) => html`<div class="frozen" role="status">
  <span><strong>Frozen</strong> by ${freeze.set_by} on ${moment(freeze.set_at)}${freeze.reason && `: ${freeze.reason}`}. No job starts.</span>
  ${session.admin && html`<${Action} label="Unfreeze" act=${(send) => setFreeze(send, { frozen: false })} />`}
</div>`;

function Frame() {
  const freeze = useData("/freeze");
  const [pattern, Page] = PAGES.find(([candidate]) => candidate.test(path()));
  const section = (name) => {
    const to = name in SECTIONS ? `/${name.toLowerCase()}` : "/";
    return html`<a href=${link(to)} aria-current=${path().split("/")[1] === to.slice(1) && "page"}>${name}</a>`;
  };
  const skip = (event) => {
    event.preventDefault();
    document.querySelector("main").focus();
  };
  return html`<a class="skip" href="#page" onClick=${skip}>Skip to the page</a>
    <header class="top">
      <${Brand} />
      <nav aria-label="Sections">${["Overview", ...Object.keys(SECTIONS)].filter((name) => session.admin || name !== "Users").map(section)}</nav>
      <div class="links" key=${path()}>
        ${session.admin && !freeze.data?.frozen && html`<${Freeze} />`}
        <a class="me" href=${link("/tokens")} title="Your tokens" aria-label="${session.user}: your tokens">${session.user}</a>
        <${Action} label="Sign out" act=${async () => void (await askSession("GET").then(() => askSession("DELETE")))} />
      </div>
    </header>
    ${freeze.isStale && html`<div class="away"><${LoadState} from=${freeze} what="whether it is frozen" /></div>`}
    ${freeze.data?.frozen && html`<${Frozen} key=${path()} freeze=${freeze.data} />`}
    <main id="page" tabindex="-1"><${Page} key=${path()} ...${pattern.exec(path()).groups} /></main>`;
}

function App({ refusal }) {
  const known = useLoad((options) => askSession("GET", options), "session", 3 * SLOW_MS);
  const [, redraw] = useReducer((n) => n + 1, 0);
  useEvent("navigated", redraw);
  useEvent("changed", redraw);
  useEvent("unauthenticated", known.reload);
  if (!known.data) return html`<main><${LoadState} from=${known} what="the dashboard" /></main>`;
  if (session.user) refusal.text = null;
  return session.user ? html`<${Frame} key=${session.user} />` : html`<${SignIn} refusal=${refusal.text} />`;
}

// Its relative address would be looked up again from each page.
document.querySelector("link[rel=icon]").href = link("/static/icon.svg");
render(html`<${App} refusal=${{ text: await arrive() }} />`, document.body);
