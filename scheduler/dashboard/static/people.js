// Users and projects.
import { Action, Ask } from "./actions.js";
import { link, query } from "./address.js";
import { session } from "./api.js";
import { field } from "./fields.js";
import { count, limitsOf, plural } from "./format.js";
import { Loaded, useData } from "./loading.js";
import { Bullet, Card, Empty, Heading, Search, Table } from "./parts.js";
import { Add, Delete, Edit, pathOf } from "./settings.js";
import { html } from "./vendor/htm-preact.js";

const POLL_MS = 5000;
const NAMES_SHOWN = 200;
const SHARE = [
  field("weight", "Weight", "number"),
  field("max_cores", "Most cores"),
  field("max_gpus", "Most GPUs", "number"),
  field("max_running", "Most running jobs", "number"),
  field("max_storage", "Most storage", "text", { hint: "Such as 100Gi" }),
];
const OF_USERS = [
  ...SHARE,
  field("unix_user", "Unix user"),
  field("default_project", "Default project"),
  field("subject", "Signs on as", "text", { hint: "ISSUER#SUB" }),
  field("require_project", "Must name a project", "check"),
  field("admin", "Admin", "check"),
];
const OF_PROJECTS = [
  field("members", "Members", "names", { hint: "With commas between" }),
  field("parent", "Inside the project"),
  ...SHARE,
  field("budget", "Budget", "number"),
  field("budget_period", "Budget period", "text", { choices: ["all", "month"] }),
  field("on_budget", "When it is spent", "text", { choices: ["cancel", "hold"] }),
  field("status", "Status", "text", { choices: ["open", "closed", "deleted"] }),
];

// Shows those that the search for a name leaves, up to a limit.
function matching(all, columns) {
  const found = all.filter(({ name }) => name.toLowerCase().includes((query().name ?? "").toLowerCase()));
  if (!found.length) return html`<${Empty} says="No name matches." />`;
  return html`<${Table} columns=${columns} rows=${found.slice(0, NAMES_SHOWN)} keyOf=${(each) => each.name} />
    ${found.length > NAMES_SHOWN && html`<p class="quiet">These are the first ${NAMES_SHOWN} of ${count(found.length)}: search for the others.</p>`}`;
}

function Directory({ title, kind, columns, fields, mayAdd }) {
  return html`<${Heading} title=${title}><${Search} fields=${[["name", "Name"]]} />${mayAdd && html`<${Add} kind=${kind} fields=${fields} />`}<//>
    <${Card}><${Loaded} from=${useData(`/${kind}s`, POLL_MS)} what="the ${kind}s">${(all) => matching(all[`${kind}s`], columns)}<//><//>`;
}

function Disable({ user: { name, disabled } }) {
  const act = (send) => send("PUT", pathOf("user", name), { disabled: !disabled }).then(() => "");
  return disabled
    ? html`<${Action} label="Enable" about=${name} act=${act} />`
    : html`<${Ask} label="Disable" about=${name} kind="danger" title="Disable ${name}?" act=${act}>Their tokens, sign-on and schedules stop, and their jobs are cancelled.<//>`;
}

export function Users() {
  const columns = [
    ["User", (user) => html`<a href=${link("/batches", { user: user.name })}>${user.name}</a>`, "name"],
    ["Role", (user) => (user.disabled ? html`<span class="bad">disabled</span>` : user.admin ? "admin" : "user")],
    ["Weight", (user) => user.weight, "number"],
    ["At most", limitsOf, "wraps wide"],
    ["Default project", (user) => user.default_project, "name"],
    ["Unix user", (user) => user.unix_user, "name"],
    ["Actions", (user) => html`<span class="links">
      <${Edit} kind="user" of=${user} fields=${OF_USERS} />
      <a class="button" aria-label="Tokens of ${user.name}" href=${link("/tokens", { user: user.name })}>Tokens</a>
      ${!["admin", session.user].includes(user.name) && html`<${Disable} user=${user} />`}
      ${user.name !== "admin" && html`<${Delete} kind="user" name=${user.name}>Their tokens, secrets, schedules and shared files go too. Their batches stay.<//>`}
    </span>`],
  ];
  return html`<${Directory} title="Users" kind="user" columns=${columns} fields=${OF_USERS} mayAdd />`;
}

// Only additions and removals are sent, so that a member whom another has just added stays.
function withMembersAsSteps({ members, ...rest }, { members: before }) {
  if (members === undefined) return rest;
  const after = members ?? [];
  const onlyIn = (these, those) => these.filter((name) => !those.includes(name));
  const steps = Object.entries({ add_members: onlyIn(after, before), remove_members: onlyIn(before, after) });
  return { ...rest, ...Object.fromEntries(steps.filter(([, names]) => names.length)) };
}

function Budget({ of: { spent, budget, budget_period, on_budget } }) {
  if (budget === null) return `${count(spent)} spent`;
  const isSpent = spent >= budget;
  return html`<div>${count(spent)} of ${count(budget)}${budget_period === "month" && " a month"}
    ${isSpent && html` <span class="bad">· spent, so jobs are ${on_budget === "hold" ? "held" : "cancelled"}</span>`}
    <${Bullet} value=${spent} of=${budget} kind=${isSpent && "is-Failed"} /></div>`;
}

export function Projects() {
  const members = ({ name, members }) => (name === "default" ? "everyone" : members.length > 20
    ? html`<details><summary>${plural(members.length, "user")}</summary>${members.join(", ")}</details>` : members.join(", ") || null);
  const columns = [
    ["Project", (p) => html`<a href=${link("/batches", { project: p.name })}>${p.name}</a>${p.status !== "open" && ` (${p.status})`}`, "name"],
    ["Inside", (p) => p.parent, "name"],
    ["Weight", (p) => p.weight, "number"],
    ["At most", limitsOf, "wraps"],
    ["Budget", (p) => html`<${Budget} of=${p} />`, "wraps"],
    ["Members", members, "wide wraps"],
    session.admin && ["Actions", (p) => html`<span class="links">
      <${Edit} kind="project" of=${p} fields=${OF_PROJECTS} prepare=${withMembersAsSteps} />
      ${p.name !== "default" && html`<${Delete} kind="project" name=${p.name}>Its shared files go too. Its batches stay.<//>`}
    </span>`],
  ];
  return html`<${Directory} title="Projects" kind="project" columns=${columns} fields=${OF_PROJECTS} mayAdd=${session.admin} />`;
}
