// Pools, instances, users, projects, usage and requests.
import { change, here, query, request, root, session, useData, usePolling, withQuery } from "./data.js";
import { count, moment, plural, size } from "./format.js";
import { terminal } from "./log.js";
import { Card, Confirmed, Empty, Heading, Loaded, PAGE_SIZE, Search, State, Table, Tabs, submitted } from "./parts.js";
import { html, useState } from "./vendor/htm-preact.js";

const SLOW_MS = 10000;
const INSTANCES_SHOWN = 500;

const Drain = ({ path, isDrained, what }) => session.admin &&
  html`<button aria-label="${isDrained ? "Undrain" : "Drain"} ${what}" onClick=${() => change("POST", `${path}/${isDrained ? "undrain" : "drain"}`)}>${isDrained ? "Undrain" : "Drain"}</button>`;

export function Pools() {
  const instances = useData("/instances").data?.instances ?? [];
  const shown = (pool) => instances.filter((i) => i.pool === pool.name && (query().gone || i.state !== "Gone"));
  return html`<${Heading} title="Pools"><${Tabs} name="gone" choices=${[["", "Live instances"], ["1", "With those that went"]]} /><//>
    <${Loaded} from=${useData("/pools")}>${({ pools }) => pools.map((pool) => html`<${Pool} key=${pool.name} pool=${pool} instances=${shown(pool)} />`)}<//>`;
}

function Pool({ pool, instances }) {
  const kind = pool.provider.kind;
  const actions = (i) => i.state !== "Gone" && !pool.drained && html`<span class="links">
    <${Drain} path="/instances/${i.name}" isDrained=${i.state === "Draining"} what=${i.name} />
    <${Confirmed} asks="Stop ${i.name}, and queue its jobs again?" then=${() => change("DELETE", `/instances/${i.name}`)}>Delete<//>
  </span>`;
  const busy = (i) => (i.state === "Gone" ? 0 : i.cores - i.free_cores);
  const columns = [
    ["Instance", (i) => (session.admin && i.provider !== "static" ? html`<a href="${root}/instances/${i.name}">${i.name}</a>` : i.name)],
    ["State", (i) => html`<${State} of=${i.state} />${i.state === "Active" && !i.connected && " away"}`],
    ["Load", (i) => html`<div class="bullet"><i style=${{ width: `${(100 * busy(i)) / i.cores}%` }} /></div>`, "wide"],
    ["Cores", (i) => `${count(busy(i))} of ${count(i.cores)}`, "number"],
    ["Memory", (i) => (i.memory ? size(i.memory) : null), "number"],
    ["GPUs", (i) => i.gpus || null, "number"],
    ["Jobs", (i) => i.running_jobs, "number"],
    ["Note", (i) => i.reason ?? Object.entries(i.labels).map((pair) => pair.join("=")).join(" "), "name quiet"],
    ...(session.admin ? [["Actions", actions]] : []),
  ];
  const notes = [kind === "static" ? "workers join by hand" : `${kind}, ${pool.min_instances} to ${plural(pool.max_instances, "instance")}`, pool.private && "private", pool.drained && "drained"];
  const aside = html`<span class="links">${notes.filter(Boolean).join(" · ")}<${Drain} path="/pools/${pool.name}" isDrained=${pool.drained} what="pool ${pool.name}" /></span>`;
  const hint = kind === "static"
    ? html`<${Empty} says="It has no instances." command=${`fairq worker --url ${location.origin}${root} --token "$(fairq pool token ${pool.name})"`}>Start a worker:<//>`
    : html`<${Empty} says="It has no instances.">They are created when jobs are submitted to it.<//>`;
  return html`<${Card} title=${pool.name} aside=${aside}>
    ${pool.maintenance.filter((w) => Date.parse(w.until) > Date.now()).map((w) => html`<p class="notice"><strong>Maintenance</strong> from ${moment(w.from)} until ${moment(w.until)}${w.reason && `: ${w.reason}`}</p>`)}
    ${instances.length ? html`<${Table} columns=${columns} rows=${instances.slice(0, INSTANCES_SHOWN)} keyOf=${(i) => i.name} />` : hint}
    ${instances.length > INSTANCES_SHOWN && html`<p class="quiet">These are the first ${INSTANCES_SHOWN} of ${count(instances.length)}; <code>fairq instance list</code> has all.</p>`}
  <//>`;
}

export function Instance({ name }) {
  const read = async () => ({ text: await (await request("GET", `/api/v1/instances/${name}/log`)).text() });
  return html`<${Heading} title="Instance ${name}" above=${html`<a href="${root}/pools">Pools</a>`} />
    <${Card} title="Its provider's output"><${Loaded} from=${usePolling(read, [name], SLOW_MS)}>
      ${({ text }) => (text ? html`<pre class="log" tabindex="0">${terminal(text)}</pre>` : html`<${Empty} says="There is none yet." />`)}
    <//><//>`;
}

// Creates or changes one by name. A field that is left empty stays as it is.
function Editor({ kind, fields }) {
  const save = async ({ name, ...values }, form) => {
    const given = fields.filter(([field]) => values[field]).map(([field, , parse]) => [field, parse(values[field])]);
    if (await change("PUT", `/${kind}s/${encodeURIComponent(name)}`, Object.fromEntries(given))) form.reset();
  };
  return html`<form class="row" onSubmit=${submitted(save)}>
    <input name="name" required aria-label="Name of a ${kind}" placeholder="Name" />
    ${fields.map(([name, label, parse]) => html`<input name=${name} aria-label=${label} placeholder=${label} ...${parse === Number && { type: "number", step: "any" }} />`)}
    <button>Add or change ${kind}</button>
  </form>`;
}

export function Users() {
  const [minted, setMinted] = useState();
  const mint = async (name) => setMinted({ name, ...(await change("POST", `/users/${name}/tokens`)) });
  const shared = [["Name", (it) => it.name], ["Weight", (it) => it.weight, "number"], ["Most cores", (it) => it.max_cores, "number"]];
  const ofUsers = [
    ...shared,
    ["Role", (user) => (user.admin ? "admin" : "user")],
    ["Default project", (user) => user.default_project, "wide"],
    ["Unix user", (user) => user.unix_user, "wide"],
    ["Actions", (user) => html`<span class="links"><a href=${withQuery(`${root}/batches`, { user: user.name })}>Batches</a><button aria-label="New token for ${user.name}" onClick=${() => mint(user.name)}>New token</button></span>`],
  ];
  const ofProjects = [
    ...shared,
    ["Inside", (project) => project.parent],
    ["Budget", (project) => (project.budget !== null && project.budget_period === "month" ? `${project.budget} a month` : project.budget), "number"],
    ["Spent", (project) => count(project.spent), "number"],
    ["Status", (project) => project.status],
    ["Members", (project) => (project.name === "default" ? "everyone" : project.members.join(", ")), "wide wraps"],
  ];
  const settings = [["weight", "Weight", Number], ["max_cores", "Most cores", String]];
  const members = ["members", "Members, with commas", (text) => text.split(/[\s,]+/).filter(Boolean)];
  return html`<${Heading} title="Users and projects" />
    ${minted?.token && html`<p class="notice" role="status">The new token of ${minted.name}, shown only now: <code>${minted.token}</code></p>`}
    <${Card} title="Users"><${Editor} kind="user" fields=${settings} />
      <${Loaded} from=${useData("/users", SLOW_MS)}>${({ users }) => html`<div class="scrolls tall"><${Table} columns=${ofUsers} rows=${users} keyOf=${(user) => user.name} /></div>`}<//>
    <//>
    <${Card} title="Projects"><${Editor} kind="project" fields=${[...settings, ["budget", "Budget", Number], members]} />
      <${Loaded} from=${useData("/projects", SLOW_MS)}>${({ projects }) => html`<${Table} columns=${ofProjects} rows=${projects} />`}<//>
    <//>`;
}

export function Usage() {
  const { since, until } = query();
  const by = query().by || "user";
  const path = withQuery("/usage", { by, since, until });
  const table = ({ usage }) => {
    if (!usage.length) return html`<${Empty} says="Nothing ran in this time." command="fairq run -- sleep 10">Widen the dates, or run a job:<//>`;
    const most = Math.max(1e-9, ...usage.map((row) => row.core_hours));
    const figure = (name, field) => [name, (row) => row[field].toLocaleString("en", { minimumFractionDigits: 3, maximumFractionDigits: 3 }), "number"];
    const columns = [
      [by[0].toUpperCase() + by.slice(1), (row) => row[by]],
      ["Of the largest", (row) => html`<div class="bullet"><i style=${{ width: `${(100 * row.core_hours) / most}%` }} /></div>`, "wide"],
      figure("Core-hours", "core_hours"), figure("GiB-hours", "memory_gib_hours"), figure("GPU-hours", "gpu_hours"), figure("Cost", "cost"),
    ];
    return html`<${Table} columns=${columns} rows=${["day", "month"].includes(by) ? usage : usage.toSorted((a, b) => b.core_hours - a.core_hours)} />`;
  };
  return html`<${Heading} title="Usage"><a class="button" download="usage.csv" href="${root}/api/v1${path}&format=csv">Download CSV</a><//>
    <${Card}>
      <div class="row apart">
        <${Tabs} name="by" choices=${[["", "By user"], ["project", "By project"], ["pool", "By pool"], ["month", "By month"], ["day", "By day"]]} />
        <${Search} fields=${[["since", "Since", "date"], ["until", "Until", "date"]]} />
      </div>
      <${Loaded} from=${useData(path, SLOW_MS)}>${table}<//>
    <//>`;
}

export function Requests() {
  const { status, user, cursor } = query();
  const columns = [
    ["Request", (r) => html`<code title=${r.id}>${r.id.slice(0, 8)}</code>`],
    ["When", (r) => moment(r.created_at)],
    ["User", (r) => r.user],
    ["Change", (r) => r.name.replaceAll("_", " ")],
    ["Status", (r) => html`<${State} of=${r.status} />`],
    ["Of", (r) => (r.batch_id ? html`<a href="${root}/batches/${r.batch_id}">batch ${r.batch_id}</a>` : r.parameters.name ?? r.parameters.owner)],
    ["Message", (r) => (r.status === "Pending" ? html`<button onClick=${() => change("POST", `/requests/${r.id}/cancel`)}>Cancel</button>` : r.message), "wide wraps"],
  ];
  const table = (page) => page.requests.length
    ? html`<${Table} columns=${columns} rows=${page.requests} keyOf=${(r) => r.id} /><nav class="pager" aria-label="Pages"><span />
        ${cursor && html`<a class="button" href=${here({ cursor: "" })}>Newest</a>`}
        ${page.next_cursor && html`<a class="button" href=${here({ cursor: page.next_cursor })}>Older</a>`}</nav>`
    : html`<${Empty} says="No requests match.">Every change that anyone asks for is listed here. <a href="${root}/requests">Show all.</a><//>`;
  return html`<${Heading} title="Requests" /><${Card}>
    <div class="row apart"><${Tabs} name="status" choices=${[["", "All"], ["Pending", "Pending"], ["Failed", "Failed"]]} /><${Search} fields=${[["user", "User"]]} /></div>
    <${Loaded} from=${useData(withQuery("/requests", { status, user, cursor, limit: PAGE_SIZE }))}>${table}<//>
  <//>`;
}
