// Batches that are submitted at set times.
import { Action, Ask } from "./actions.js";
import { link } from "./address.js";
import { session, withQuery } from "./api.js";
import { batchLink } from "./batches.js";
import { field } from "./fields.js";
import { moment, zone } from "./format.js";
import { Loaded, useData } from "./loading.js";
import { Card, Empty, Heading, State, Table } from "./parts.js";
import { Add, Delete, pathOf } from "./settings.js";
import { html } from "./vendor/htm-preact.js";

const FIELDS = [
  field("cron", "Cron line", "text", { required: true }),
  field("zone", "Time zone", "text", { required: true, hint: "Such as Europe/Berlin" }),
  field("if_missed", "Of missed firings, submit", "text", { choices: ["latest", "skip", "all"] }),
  field("if_running", "If the last batch still runs", "text", { choices: ["skip", "wait", "submit"] }),
];

const OF_A_NEW_ONE = [
  field("command", "Command", "lines", { required: true }),
  field("cron", "Cron line", "text", { required: true, hint: "Such as 0 2 * * *" }),
  field("zone", "Time zone", "text", { hint: `Empty is ${zone()}` }),
  field("cwd", "Directory"),
  ...[["cpu", "Cores"], ["memory", "Memory"], ["timeout", "Timeout"], ["pool", "Pool"], ["project", "Project"]].map((named) => field(...named)),
];
const withBatch = ({ cron, zone: named, project, ...job }) => ({ cron, zone: named ?? zone(), batch: { project, jobs: [job] } });

function Actions({ of }) {
  const path = withQuery(pathOf("schedule", of.name), { user: of.user });
  const put = (send, changes) => send("PUT", path, changes).then(() => "Saved.");
  return html`<span class="links">
    <${Action} label=${of.paused ? "Resume" : "Pause"} about=${of.name} act=${(send) => put(send, { paused: !of.paused })} />
    <${Ask} label="Edit" about=${of.name} title="The schedule ${of.name}" verb="Save" fields=${FIELDS} present=${of} act=${put} />
    <${Delete} kind="schedule" name=${of.name} path=${path}>The batches that it has submitted stay.<//>
  </span>`;
}

function last({ last_firing, last_outcome, last_batch, last_state }) {
  if (!last_firing) return null;
  return html`${moment(last_firing)}: ${last_outcome === "submitted" ? html`${batchLink(last_batch)} ${last_state && html`<${State} of=${last_state} />`}` : html`<span class="bad">${last_outcome}</span>`}`;
}

export function Schedules() {
  const columns = [
    ["Schedule", (s) => html`<a href=${link("/batches", { attribute: `schedule=${s.name}`, user: s.user })}>${s.name}</a>`, "wraps"],
    session.admin && ["User", (s) => s.user, "name short"],
    ["When", (s) => html`<code>${s.cron}</code> ${s.zone}`, "wraps"],
    ["Next", (s) => moment(s.next_firing) ?? "paused"],
    ["Last", last, "wide wraps"],
    ["Actions", (s) => html`<${Actions} of=${s} />`],
  ];
  const none = html`<${Empty} says="There are no schedules." command="fairq schedule set nightly --cron '0 2 * * *' --zone Europe/Berlin -f batch.yaml">Set one:<//>`;
  return html`<${Heading} title="Schedules">
    <${Add} kind="schedule" fields=${OF_A_NEW_ONE} prepare=${withBatch}>It submits one job as you. For a whole batch, use <code>fairq schedule set -f</code>.<//>
  <//><${Card}><${Loaded} from=${useData("/schedules?all_users=true")} what="the schedules">
    ${({ schedules }) => (schedules.length ? html`<${Table} columns=${columns} rows=${schedules} keyOf=${(s) => `${s.user}/${s.name}`} />` : none)}
  <//><//>`;
}
