// Batches that are submitted at set times.
import { Action, Ask } from "./actions.js";
import { link } from "./address.js";
import { session, withQuery } from "./api.js";
import { batchLink } from "./batches.js";
import { field } from "./fields.js";
import { moment } from "./format.js";
import { Loaded, useData } from "./loading.js";
import { Card, Empty, Heading, Table } from "./parts.js";
import { Delete, pathOf } from "./settings.js";
import { html } from "./vendor/htm-preact.js";

const FIELDS = [
  field("cron", "Cron line", "text", { required: true }),
  field("zone", "Time zone", "text", { required: true, hint: "Such as Europe/Berlin" }),
  field("if_missed", "Of missed firings, submit", "text", { choices: ["latest", "skip", "all"] }),
  field("if_running", "If the last batch still runs", "text", { choices: ["skip", "wait", "submit"] }),
];

function Actions({ of }) {
  const path = withQuery(pathOf("schedule", of.name), { user: of.user });
  const put = (send, changes) => send("PUT", path, changes).then(() => "Saved.");
  return html`<span class="links">
    <${Action} label=${of.paused ? "Resume" : "Pause"} about=${of.name} act=${(send) => put(send, { paused: !of.paused })} />
    <${Ask} label="Edit" about=${of.name} title="The schedule ${of.name}" verb="Save" fields=${FIELDS} present=${of} act=${put} />
    <${Delete} kind="schedule" name=${of.name} path=${path}>The batches that it has submitted stay.<//>
  </span>`;
}

function last({ last_firing, last_outcome, last_batch }) {
  if (!last_firing) return null;
  return html`${moment(last_firing)}: ${last_outcome === "submitted" ? batchLink(last_batch) : html`<span class="bad">${last_outcome}</span>`}`;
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
  return html`<${Heading} title="Schedules" /><${Card}><${Loaded} from=${useData("/schedules?all_users=true")} what="the schedules">
    ${({ schedules }) => (schedules.length ? html`<${Table} columns=${columns} rows=${schedules} keyOf=${(s) => `${s.user}/${s.name}`} />` : none)}
  <//><//>`;
}
