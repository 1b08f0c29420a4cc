// This is the page of one batch.
import { Action, Ask, sends } from "./actions.js";
import { go, link } from "./address.js";
import { session } from "./api.js";
import { BatchState, JobList, batchLink, jobLink } from "./batches.js";
import { field } from "./fields.js";
import { between, count, duration, moment, plural, roughly } from "./format.js";
import { Loaded, SLOW_MS, useData } from "./loading.js";
import { Card, Ended, Facts, Heading, JOB_STATES, Progress, State, Table, Waiting } from "./parts.js";
import { Steps } from "./steps.js";
import { StepUse } from "./use.js";
import { html } from "./vendor/htm-preact.js";

const GROUPS_SHOWN = 200;
const JOBS_SUMMED = 50000;
const FILTERS = [["name", "Name or sample"], ["group", "Group"], ["attribute", "key=value"]];
const NEW_RESOURCES = [field("memory", "Memory", "text", { hint: "Such as 8Gi" }), field("timeout", "Timeout", "text", { hint: "Such as 2h" }), field("cpu", "Cores"), field("pool", "Pool")];

export const mayChange = (owned) => session.admin || owned.user === session.user;
const showJobs = () => document.querySelector("#jobs").scrollIntoView();
const jobsLink = (id, filters, text) => html`<a href=${link(`/batches/${id}`, filters)} onClick=${showJobs}>${text}</a>`;

export const Hold = ({ path, isHeld }) => isHeld
  ? html`<${Action} label="Release" act=${sends("POST", `${path}/release`, "Released.")} />`
  : html`<${Action} label="Hold" act=${sends("POST", `${path}/hold`, "Held.")} />`;

export const Batch = ({ id }) => html`<${Loaded} from=${useData(`/batches/${id}`)} what="batch ${id}">${(batch) => html`<${BatchPage} batch=${batch} />`}<//>`;

function Actions({ batch }) {
  const { id, complete, cancelled, retried_as } = batch;
  const path = `/batches/${id}`;
  const retry = async (send, resources) => go(link(`/batches/${(await send("POST", `${path}/retry`, resources)).id}`));
  const isHeld = batch.held || batch.waiting?.reason === "held";
  return html`${!complete && cancelled && html`${isHeld && html`<${Hold} path=${path} isHeld />`}
      <${Ask} label="Cancel the rest" kind="danger" title="Cancel the rest of batch ${id}?" act=${sends("POST", `${path}/cancel?force=true`)}>Its jobs with always_run are cancelled too, so nothing cleans up.<//>`}
    ${!complete && !cancelled && html`<${Hold} path=${path} isHeld=${isHeld} />
      <${Ask} label="Cancel batch" kind="danger" title="Cancel batch ${id}?" act=${sends("POST", `${path}/cancel`)}>Its running jobs are stopped.<//>`}
    ${complete && batch.counts.Success < batch.n_jobs && html`<${Ask} label="Retry" title="Retry what did not succeed" fields=${NEW_RESOURCES} act=${retry}>
      ${retried_as && html`<strong>It was already retried as batch ${retried_as}. </strong>`}A field that is left empty stays as it was.<//>`}`;
}

function BatchPage({ batch }) {
  const { id, counts, complete } = batch;
  const states = JOB_STATES.filter((s) => counts[s]).map((s) => [s, html`<i class="dot is-${s}" />${s} ${count(counts[s])}`]);
  const facts = [
    ["State", html`<${BatchState} of=${batch} />`],
    ["Jobs ended", html`<${Ended} of=${batch} />`],
    ["User", batch.user],
    ["Project", batch.project],
    ["QOS", batch.qos],
    ["Reservation", batch.reservation],
    ["Submitted", moment(batch.created_at)],
    [complete ? "Took" : "So far", duration(between(batch.created_at, batch.finished_at))],
    ["Estimated finish", roughly(batch.estimated_finish)],
    ["Cancelled", batch.cancel_reason],
    ["Waits for", batch.unmet.length > 0 && html`<span class="links">${batch.unmet.slice(0, 10).map((d) => (d.job ? jobLink(d.batch, d.job) : batchLink(d.batch)))}</span>`],
    [batch.left_out ? "Resumes" : "Retry of", batchLink(batch.retry_of)],
    ["Left out as done", batch.left_out && count(Object.values(batch.left_out).reduce((a, b) => a + b, 0))],
    ["Retried as", batchLink(batch.retried_as)],
    ...Object.entries(batch.attributes),
  ];
  // What has ended changes only if it is added to, and is then drawn anew.
  const period = complete ? 6 * SLOW_MS : undefined;
  const version = `${complete} ${batch.finished_at}`;
  return html`<${Heading} title=${`Batch ${id}${batch.name ? ` · ${batch.name}` : ""}`} above=${html`<a href=${link("/batches")}>Batches</a>`}>
      ${(mayChange(batch) || batch.complete) && html`<${Actions} batch=${batch} />`}
    <//>
    ${batch.cancelled && !complete && html`<p class="warning" role="status"><strong>Cancelling.</strong>${" "}
      ${plural(counts.Running, "job")} still running: each gets a moment to stop before it is killed. Those with always_run go on.</p>`}
    <${Waiting} says="Nothing runs" why=${batch.waiting} />
    <${Card}><${Facts} of=${facts} /><${Progress} counts=${counts} /><//>
    <div key=${version}>
      ${counts.Failed + counts.Error > 0 && html`<${Failures} id=${id} period=${period} />`}
      <${Steps} id=${id} period=${period} linkTo=${(name, step) => jobsLink(id, { step }, name)} />
      <${Groups} id=${id} period=${period} />
      ${batch.n_jobs <= JOBS_SUMMED && counts.Running + counts.Success + counts.Failed + counts.Error > 0 && html`<${StepUse} id=${id} period=${period ?? 3 * SLOW_MS} />`}
      <${Notifications} id=${id} />
    </div>
    <${Card} id="jobs" title="Jobs"><${JobList} batch=${id} states=${[["", "All"], ...states]} fields=${FILTERS} /><//>`;
}

function Failures({ id, period }) {
  const all = ({ state, exit_code, error, count }) => jobsLink(id, { state, exit_code, error: error?.slice(0, 200).toWellFormed(), without_error: !error }, `all ${count}`);
  const columns = [
    ["Failure", (f) => f.error ?? `exit code ${f.exit_code}`, "wraps"],
    ["State", (f) => html`<${State} of=${f.state} />`],
    ["Jobs", (f) => count(f.count), "number"],
    ["Open", (f) => html`<span class="links wrapping">${f.jobs.map((job, n) => jobLink(id, job, f.names[n]))}${f.count > f.jobs.length && all(f)}</span>`, "wide wraps"],
  ];
  return html`<${Card} title="Failures"><${Loaded} from=${useData(`/batches/${id}/failures`, period)} what="the failures">
    ${({ failures, unread }) => html`<${Table} columns=${columns} rows=${failures} />${unread > 0 && html`<p class="quiet">And ${count(unread)} more.</p>`}`}
  <//><//>`;
}

function Groups({ id, period }) {
  const columns = [
    ["Group", (g) => jobsLink(id, { group: g.group }, g.group), "name"],
    ["Progress", (g) => html`<${Progress} counts=${g.counts} />`, "wide"],
    ["Jobs ended", (g) => html`<${Ended} of=${g} />`],
  ];
  return html`<${Loaded} from=${useData(`/batches/${id}/groups`, period)} what="the groups">${({ groups }) => groups.length > 0 && html`
    <${Card} title="Groups" aside=${groups.length > GROUPS_SHOWN && `the first ${GROUPS_SHOWN} of ${count(groups.length)}`}>
      <div class="scrolls tall"><${Table} columns=${columns} rows=${groups.slice(0, GROUPS_SHOWN)} keyOf=${(g) => g.group} /></div>
    <//>`}<//>`;
}

function Notifications({ id }) {
  const told = ({ event, state, error }) => html`<div>${event}: ${state}${error && html` <span class="bad">(${error})</span>`}</div>`;
  const columns = [["To", (n) => n.to, "name"], ["On", (n) => n.on.join(", ")], ["Messages", (n) => (n.messages.length ? n.messages.map(told) : null), "wide wraps"]];
  return html`<${Loaded} from=${useData(`/batches/${id}/notifications`, SLOW_MS)} what="the notifications">
    ${({ notify }) => notify.length > 0 && html`<${Card} title="Notifications"><${Table} columns=${columns} rows=${notify} /><//>`}
  <//>`;
}
