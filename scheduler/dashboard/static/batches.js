// The lists of batches and of jobs.
import { here, link, query } from "./address.js";
import { withQuery } from "./api.js";
import { between, duration, moment } from "./format.js";
import { LoadState, Loaded, useData } from "./loading.js";
import { Card, Empty, Ended, Heading, JOB_STATES, PAGE_SIZE, Pager, Progress, Search, State, Table, Tabs, timeline } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const FILTERS = [["name", "Name"], ["user", "User"], ["project", "Project"], ["attribute", "key=value"]];

export const batchLink = (id) => id && html`<a href=${link(`/batches/${id}`)}>batch ${id}</a>`;
export const jobLink = (batch, job, name) => html`<a href=${link(`/batches/${batch}/jobs/${job}`)}>${batch}.${job}${name && ` · ${name}`}</a>`;
// With its row of a sample sheet, unless the name has that.
export const nameOf = ({ name, attributes: { row } }) => (name && row && !name.includes(row) ? `${name} (${row})` : (name ?? row));
export const BatchState = ({ of }) => html`<${State} of=${of.complete ? of.state : of.cancelled ? "Cancelling" : of.held ? "Held" : of.state} />`;
export const JobState = ({ of }) => html`<${State} of=${of.stopping ? "Stopping" : of.waiting?.reason === "held" ? "Held" : of.state} />`;

const everyState = (states) => [["", "All"], ...states.map((state) => [state, state])];

const NoneFound = ({ page, noun }) => page.total_unfiltered
  ? html`<${Empty} says="No ${noun} match."><a href=${location.pathname}>Clear the filters.</a><//>`
  : html`<${Empty} says="There are no ${noun} yet." command="fairq submit --count 10 -- 'echo part $FAIRQ_RANK'">Submit some:<//>`;

// `noun` is both the route, and the field of its answer that `show` is given.
function List({ noun, states, fields, more, notice, show }) {
  const { name, user, project, attribute, state, page } = query();
  const any_case = !!(name || user || project);
  const path = withQuery(`/${noun}`, { all_users: true, totals: true, limit: PAGE_SIZE, name, user, project, any_case, attribute, state, page, ...more });
  return html`<div class="row apart"><${Tabs} name="state" choices=${states} /><${Search} fields=${fields} /></div>${notice}
    <${Loaded} from=${useData(path)} what="the ${noun}">${(found) => found[noun].length
      ? html`${show(found[noun])}<${Pager} of=${found} />`
      : html`<${NoneFound} page=${found} noun=${noun} />`}<//>`;
}

export function Batches() {
  const columns = [
    ["Batch", (b) => html`<a href=${link(`/batches/${b.id}`)} title=${b.name}>${b.id}${b.name && ` · ${b.name}`}</a>`, "name"],
    ["State", (b) => html`<${BatchState} of=${b} />`],
    ["Progress", (b) => html`<${Progress} counts=${b.counts} />`, "wide"],
    ["Jobs ended", (b) => html`<${Ended} of=${b} />`],
    ["User", (b) => html`<a href=${here({ user: b.user })}>${b.user}</a>`, "name short"],
    ["Project", (b) => b.project, "name short"],
    ["Submitted", (b) => moment(b.created_at)],
    ["Took", (b) => duration(between(b.created_at, b.finished_at)), "number"],
  ];
  return html`<${Heading} title="Batches" /><${Card}>
    <${List} noun="batches" states=${everyState(["Running", "Success", "Failed", "Cancelled"])} fields=${FILTERS}
      show=${(batches) => html`<${Table} columns=${columns} rows=${batches} keyOf=${(b) => b.id} />`} />
  <//>`;
}

function JobTable({ batch, jobs }) {
  const job = batch ? jobs.filter((j) => j.n_attempts).map((j) => j.job_id) : [];
  const spans = useData(job.length ? withQuery(`/batches/${batch}/attempts`, { job }) : null);
  const attempts = spans.data?.attempts ?? [];
  const [heading, draw] = timeline(attempts);
  const columns = [
    ["Job", (j) => jobLink(j.batch_id, j.job_id)],
    ["Name", nameOf, "name"],
    ["State", (j) => html`<${JobState} of=${j} />`],
    batch ? [heading, (j) => draw(attempts.filter((a) => a.job_id === j.job_id)), "wide"] : ["User", (j) => j.user, "name short"],
    ["Took", (j) => (j.finished_at || j.state === "Running" ? duration(between(j.started_at, j.finished_at)) : null), "number"],
    ["Exit", (j) => j.exit_code, "number"],
    ["Note", (j) => (j.waiting || j.error) && html`<span title=${j.waiting?.detail ?? j.error}>${j.waiting?.detail ?? j.error}</span>`, "note quiet"],
  ];
  return html`${spans.isStale && html`<${LoadState} from=${spans} what="the timeline" />`}
    <${Table} columns=${columns} rows=${jobs} keyOf=${(j) => `${j.batch_id}.${j.job_id}`} />`;
}

export function JobList({ batch, states, fields }) {
  const { group, exit_code, error } = query();
  const only = [exit_code && `exit code ${exit_code}`, error && `the error “${error}”`].filter(Boolean).join(" and ");
  const notice = only && html`<p class="notice">Only those with ${only}. <a href=${here({ exit_code: "", error: "" })}>Show the others too.</a></p>`;
  return html`<${List} noun="jobs" states=${states} fields=${fields} more=${{ batch, group, exit_code, error }} notice=${notice}
    show=${(jobs) => html`<${JobTable} batch=${batch} jobs=${jobs} />`} />`;
}

export const Jobs = () => html`<${Heading} title="Jobs" />
  <${Card}><${JobList} states=${everyState(JOB_STATES)} fields=${[["name", "Name or sample"], ...FILTERS.slice(1)]} /><//>`;
