// What an operator has set aside or ranked: reservations on a timeline, and QOS.
import { session } from "./api.js";
import { field } from "./fields.js";
import { amounts, count, duration, limitsOf, minute } from "./format.js";
import { Loaded, useData } from "./loading.js";
import { Card, Empty, Heading, State, Table } from "./parts.js";
import { Add, Delete, Edit } from "./settings.js";
import { html } from "./vendor/htm-preact.js";

const POLL_MS = 5000;
const DAY_MS = 86400000;
const WHO = [field("users", "Users", "names"), field("projects", "Projects", "names")];
const OF_RESERVATIONS = [
  field("pool", "Pool"),
  field("cores", "Cores"),
  field("gpus", "GPUs", "number"),
  field("instances", "Instances", "names", { hint: "In place of cores and GPUs" }),
  field("from", "From", "time"),
  field("until", "Until", "time"),
  ...WHO,
  field("reason", "Reason"),
  field("lend", "Lend it to preemptible jobs", "check"),
];
const OF_QOS = [
  field("rank", "Rank", "number", { hint: "A higher one goes first" }),
  field("default_timeout", "Default timeout"),
  field("max_timeout", "Longest timeout"),
  field("max_running", "Most running jobs", "number"),
  field("max_cores", "Most cores"),
  field("max_gpus", "Most GPUs", "number"),
  field("preemptible", "Its jobs are preemptible", "check"),
  ...WHO,
];

const whoOf = ({ users, projects }) => [...(users ?? []), ...(projects ?? []).map((name) => `project ${name}`)].join(", ");

const actions = (kind, fields, warning) => session.admin && ["Actions", (each) => html`<span class="links">
  <${Edit} kind=${kind} of=${each} fields=${fields} /><${Delete} kind=${kind} name=${each.name}>${warning}<//>
</span>`];

// The scale runs from now until a little after the last time that any of them names.
function Reservations({ all }) {
  const now = Date.now();
  const times = all.flatMap((each) => [each.from, each.until]).filter(Boolean).map(Date.parse);
  const length = 1.05 * Math.max(DAY_MS, ...times.map((time) => time - now));
  const along = (time, otherwise) => (time ? Math.max(0, (100 * (Date.parse(time) - now)) / length) : otherwise);
  const when = ({ from, until }) => [from && `from ${minute(from)}`, until ? `until ${minute(until)}` : "for good"].filter(Boolean).join(" ");
  const bar = (each) => html`<div class="timeline">${each.state !== "Ended" && html`<i class="is-${each.state}" role="img" aria-label=${when(each)}
    style=${{ left: `${along(each.from, 0)}%`, width: `${along(each.until, 100) - along(each.from, 0)}%` }} />`}</div><small class="quiet">${when(each)}</small>`;
  const keeps = (each) => html`${each.instances.join(", ") || amounts([[each.cores, "cores"], [each.gpus, "GPUs"]]) || "all"} of ${each.pool}
    ${each.lacks.length > 0 && html` <span class="bad">· lacks ${each.lacks.join(", ")}</span>`}`;
  const columns = [
    ["Reservation", (each) => each.name, "name"],
    ["State", (each) => html`<${State} of=${each.state} />`],
    ["Keeps", keeps, "wraps"],
    ["For", (each) => `${whoOf(each) || "maintenance"}${each.lend ? ", and lent while idle" : ""}${each.reason ? `: ${each.reason}` : ""}`, "wraps"],
    [`The next ${duration(length / 1000)}`, bar, "wide wraps"],
    actions("reservation", OF_RESERVATIONS, "Jobs that name it and have not started are cancelled."),
  ];
  return html`<${Table} columns=${columns} rows=${all.toSorted((a, b) => along(a.from, 0) - along(b.from, 0))} keyOf=${(each) => each.name} />`;
}

function Qos({ all }) {
  const columns = [
    ["QOS", (each) => each.name, "name"],
    ["Rank", (each) => count(each.rank), "number"],
    ["Longest timeout", (each) => each.max_timeout],
    ["At most, for each user", limitsOf, "wraps"],
    ["Preemptible", (each) => (each.preemptible ? "yes" : "no")],
    ["For", (each) => (each.users || each.projects ? whoOf(each) || "nobody" : "everyone"), "wide wraps"],
    actions("QOS", OF_QOS),
  ];
  return html`<${Table} columns=${columns} rows=${all.toSorted((a, b) => b.rank - a.rank)} keyOf=${(each) => each.name} />`;
}

export const Policy = () => html`<${Heading} title="Policy">
    ${session.admin && html`<${Add} kind="reservation" fields=${OF_RESERVATIONS}>One for no user and no project is maintenance. Without times, it holds from now and for good.<//>
      <${Add} kind="QOS" fields=${OF_QOS} />`}
  <//>
  <${Card} title="Reservations"><${Loaded} from=${useData("/reservations", POLL_MS)} what="the reservations">
    ${({ reservations }) => (reservations.length ? html`<${Reservations} all=${reservations} />` : html`<${Empty} says="Nothing is reserved." />`)}
  <//><//>
  <${Card} title="QOS"><${Loaded} from=${useData("/qos", POLL_MS)} what="the QOS">
    ${({ qos }) => (qos.length ? html`<${Qos} all=${qos} />` : html`<${Empty} says="There are no QOS.">So each job has its pool's limits, and shares alone decide the order.<//>`)}
  <//><//>`;
