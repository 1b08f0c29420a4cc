// Pools and their instances.
import { Action, Ask, sends } from "./actions.js";
import { link, query } from "./address.js";
import { linesOf } from "./ansi.js";
import { get, request, root, session } from "./api.js";
import { field } from "./fields.js";
import { count, minute, plural, sentence, size, withLocalTimes } from "./format.js";
import { Loaded, SLOW_MS, useData, useLoad } from "./loading.js";
import { Bullet, Card, Empty, Facts, Heading, State, Table, Tabs } from "./parts.js";
import { Add, Delete, Edit, pathOf } from "./settings.js";
import { html } from "./vendor/htm-preact.js";

const INSTANCES_SHOWN = 500;
const FIELDS = [
  field("min_instances", "Fewest instances", "number"),
  field("max_instances", "Most instances", "number"),
  field("idle_timeout", "Idle timeout"),
  field("boot_timeout", "Boot timeout"),
  field("creations_per_minute", "Creations a minute", "number"),
  field("rollout", "Rollout", "text", { choices: ["rolling", "blue-green"] }),
  field("max_replacing", "Most replaced at once", "number"),
  field("memory_per_core", "Memory for each core"),
  field("disk", "Disk for each job"),
  field("network", "Network", "text", { choices: ["", "host", "private", "none"] }),
  field("default_timeout", "Default timeout"),
  field("max_timeout", "Longest timeout"),
  field("half_life", "Half-life of usage"),
  field("starvation_age", "Starvation age"),
  field("reservation_timeout", "Reservation timeout"),
  field("max_reserved", "Part that may be reserved", "number"),
  field("shared_filesystem", "Shares users' file system", "check"),
  field("private", "An instance for each job", "check"),
  field("users", "Users", "names", { hint: "With no users and no projects, it is everyone's" }),
  field("projects", "Projects", "names"),
  field("rates", "Rates", "json", { hint: 'JSON, such as {"core_hour": 0.02}' }),
  field("resources", "Resources of the whole pool", "json", { hint: 'JSON, such as {"licence": 4}' }),
  field("provider", "Provider", "json", { hint: 'JSON, such as {"kind": "local"}' }),
  field("instance", "Size of an instance", "json", { hint: 'JSON, such as {"cpu": 8, "memory": "32Gi"}' }),
];
const WINDOW = [field("from", "From", "time", { required: true }), field("until", "Until", "time", { required: true }), field("reason", "Reason")];

export const joinCommand = (pool) => `fairq worker --url ${location.origin}${root} --token "$(fairq pool token ${pool})"`;
export const PoolTrouble = ({ of }) => of && html`<p class="warning">${sentence(of)}</p>`;

const Drain = ({ path, isDrained, about }) => isDrained
  ? html`<${Action} label="Undrain" about=${about} act=${sends("POST", `${path}/undrain`, "Undrained.")} />`
  : html`<${Action} label="Drain" about=${about} act=${sends("POST", `${path}/drain`, "Drained.")} />`;

const InstanceState = ({ of }) => html`<${State} of=${of.state} />${of.state === "Active" && !of.connected && " not connected"}`;
const busy = (i) => (i.state === "Gone" ? 0 : i.cores - i.free_cores);
const labelsOf = (i) => Object.entries(i.labels).map((pair) => pair.join("=")).join(" ") || null;
const FIGURES = [
  ["Cores", (i) => `${count(busy(i))} of ${count(i.cores)}`, "number"],
  ["Memory", (i) => (i.memory ? size(i.memory) : null), "number"],
  ["GPUs", (i) => (i.gpus ? `${i.state === "Gone" ? 0 : i.gpus - i.free_gpus} of ${i.gpus}` : null), "number"],
  ["Jobs", (i) => i.running_jobs, "number"],
];

export function Pools() {
  const read = async (options) => Object.assign(...(await Promise.all([get("/pools", options), get("/instances", options)])));
  const card = ({ instances, troubles }, pool) => html`<${Pool} key=${pool.name} pool=${pool} trouble=${troubles[pool.name]}
    instances=${instances.filter((i) => i.pool === pool.name && (query().gone || i.state !== "Gone"))} />`;
  return html`<${Heading} title="Pools">
      <${Tabs} name="gone" choices=${[["", "Live instances"], ["1", "With those that went"]]} />
      ${session.admin && html`<${Add} kind="pool" fields=${FIELDS} />`}
    <//>
    <${Loaded} from=${useLoad(read, "pools")} what="the pools">${(all) => all.pools.map((pool) => card(all, pool))}<//>`;
}

function PoolActions({ pool }) {
  const [path, about] = [pathOf("pool", pool.name), `pool ${pool.name}`];
  return html`<div class="links toolbar">
    <${Edit} kind="pool" of=${pool} fields=${FIELDS} />
    <${Drain} path=${path} isDrained=${pool.drained} about=${about} />
    <${Ask} label="Maintenance" about="of ${about}" title="Maintenance of the ${about}" verb="Plan it" fields=${WINDOW}
      act=${(send, window) => send("POST", `${path}/maintenance`, window).then(() => "Planned.")}>Until it is over, a job starts only if its timeout ends before it.<//>
    <a class="button" aria-label="Tokens of ${about}" href=${link("/tokens", { pool: pool.name })}>Tokens</a>
    ${pool.name !== "default" && html`<${Delete} kind="pool" name=${pool.name}>Its instances are stopped, and its tokens revoked.<//>`}
  </div>`;
}

function Maintenance({ window: { name, from, until, reason, instances } }) {
  const what = `${instances.length ? `of ${instances.join(", ")} ` : ""}from ${minute(from)} until ${minute(until)}`;
  return html`<div class="notice row apart"><span><strong>Maintenance</strong> ${what}${reason && `: ${reason}`}</span>
    ${session.admin && html`<${Ask} label="Call off" about=${name} kind="danger" title="Call off this maintenance?"
      act=${sends("DELETE", pathOf("reservation", name))}>The window ${what} goes, and any others stay.<//>`}</div>`;
}

function Pool({ pool, instances, trouble }) {
  const isStatic = pool.provider.kind === "static";
  const actions = (i) => i.state !== "Gone" && html`<span class="links">
    ${!pool.drained && html`<${Drain} path=${pathOf("instance", i.name)} isDrained=${i.drained} about=${i.name} />`}
    <${Delete} kind="instance" name=${i.name}>Its worker is stopped, and its jobs are queued again.<//>
  </span>`;
  const columns = [
    ["Instance", (i) => html`<a href=${link(`/instances/${i.name}`)}>${i.name}</a>`, "name"],
    ["State", (i) => html`<${InstanceState} of=${i} />`],
    ["Load", (i) => html`<${Bullet} value=${busy(i)} of=${i.cores} />`, "wide"],
    ...FIGURES,
    ["Note", (i) => (i.reason ? withLocalTimes(i.reason) : labelsOf(i)), "wraps quiet"],
    session.admin && ["Actions", actions],
  ];
  const kind = isStatic ? "workers join by hand" : `${pool.provider.kind}, ${pool.min_instances} to ${plural(pool.max_instances, "instance")}`;
  const windows = pool.maintenance.filter((w) => Date.parse(w.until) > Date.now());
  const none = isStatic
    ? html`<${Empty} says="It has no instances." command=${joinCommand(pool.name)}>Start a worker:<//>`
    : html`<${Empty} says="It has no instances.">${!trouble && "They are created when jobs are submitted to it."}<//>`;
  return html`<${Card} title=${pool.name} aside=${kind + (pool.private ? " · private" : "")}>
    ${session.admin && html`<${PoolActions} pool=${pool} />`}
    <${PoolTrouble} of=${trouble} />
    ${windows.map((w) => html`<${Maintenance} key=${w.name} window=${w} />`)}
    ${instances.length ? html`<${Table} columns=${columns} rows=${instances.slice(0, INSTANCES_SHOWN)} keyOf=${(i) => i.name} />` : none}
    ${instances.length > INSTANCES_SHOWN && html`<p class="quiet">These are the first ${INSTANCES_SHOWN} of ${count(instances.length)}; <code>fairq instance list</code> has all.</p>`}
  <//>`;
}

export function Instance({ name }) {
  const show = (i) => html`${i.reason && html`<p class="warning">${sentence(i.reason)}</p>`}
    <${Card}><${Facts} of=${[["State", html`<${InstanceState} of=${i} />`], ["Pool", i.pool], ...FIGURES.map(([label, of]) => [label, of(i)]),
      ["Address", i.address], ["Version", i.version], ["Labels", labelsOf(i)]]} /><//>
    ${session.admin && i.provider !== "static" && html`<${ProviderOutput} name=${name} />`}`;
  const unlisted = html`<${Empty} says="It is not among the live instances, or the last ones that went." />${session.admin && html`<${ProviderOutput} name=${name} />`}`;
  return html`<${Heading} title="Instance ${name}" above=${html`<a href=${link("/pools")}>Pools</a>`} />
    <${Loaded} from=${useData("/instances")} what="the instance">${({ instances }) => instances.filter((i) => i.name === name).map(show)[0] ?? unlisted}<//>`;
}

function ProviderOutput({ name }) {
  const read = (options) => request("GET", `/api/v1/instances/${name}/log`, options);
  const show = (bytes) => linesOf(new TextDecoder().decode(bytes)).map((line) => html`<div>${line}</div>`);
  return html`<${Card} title="Its provider's output"><${Loaded} from=${useLoad(read, name, SLOW_MS)} what="the output">
    ${({ bytes }) => (bytes.length ? html`<div class="log" tabindex="0">${show(bytes)}</div>` : html`<${Empty} says="There is none yet." />`)}
  <//><//>`;
}
