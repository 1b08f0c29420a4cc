// The lists of batches and of jobs.
import { here, link, query } from "./address.js";
import { withQuery } from "./api.js";
import { between, duration, moment, withLocalTimes } from "./format.js";
import { LoadState, Loaded, useData } from "./loading.js";
import { Card, Empty, Ended, Heading, JOB_STATES, PAGE_SIZE, Pager, Progress, Search, State, Table, Tabs, timeline } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const FILTERS = [["name", "Name or id"], ["user", "User"], ["project", "Project"], ["attribute", "key=value"]];

export const batchLink = (id) => id && html`<a href=${link(`/batches/${id}`)}>batch ${id}</a>`;
export const jobLink = (batch, job, name) => html`<a href=${link(`/batches/${batch}/jobs/${job}`)}>${batch}.${job}${name && ` · ${name}`}</a>`;

function hasRow(name, row) {
  const parts = name.split(row);
  const isApart = (n) => !/[\p{L}\p{N}]/u.test((parts[n].at(-1) ?? "") + (parts[n + 1][0] ?? ""));
  return parts.slice(1).some((_, n) => isApart(n));
}

// A job's row of a sample sheet follows its name, unless the name has it already.
export const nameOf = ({ name, attributes: { row } }) => (name && row && !hasRow(name, row) ? `${name} (${row})` : (name ?? row));
export const BatchState = ({ of }) => html`<${State} of=${of.complete ? of.state : of.cancelled ? "Cancelling" : of.held ? "Held" : of.state} />`;
export const JobState = ({ of }) => html`<${State} of=${of.stopping ? "Stopping" : of.waiting?.reason === "held" ? "Held" : of.state} />`;

const everyState = (states) => [["", "All"], ...states.map((state) => [state, state])];

const NoneFound = ({ page, noun }) => page.total
  ? html`<${Empty} says="The list no longer reaches this page."><a href=${here({})}>Go to the first.</a><//>`
  : page.total_unfiltered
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
  const id = query().name?.match(/^#?(\d{1,11})(?:\.(\d{1,8}))?$/);
  const notice = id && html`<p class="notice">If that is an id, open ${id[2] ? jobLink(id[1], id[2]) : batchLink(id[1])}.</p>`;
  return html`<${Heading} title="Batches" /><${Card}>
    <${List} noun="batches" notice=${notice} states=${everyState(["Running", "Success", "Failed", "Cancelled"])} fields=${FILTERS}
      show=${(batches) => html`<${Table} columns=${columns} rows=${batches} keyOf=${(b) => b.id} />`} />
  <//>`;
}

const noteOf = (job) => (job.waiting ? withLocalTimes(job.waiting.detail) : job.error);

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
    ["Note", (j) => noteOf(j) && html`<span title=${noteOf(j)}>${noteOf(j)}</span>`, "note quiet"],
  ];
  return html`${spans.isStale && html`<${LoadState} from=${spans} what="the timeline" />`}
    <${Table} columns=${columns} rows=${jobs} keyOf=${(j) => `${j.batch_id}.${j.job_id}`} />`;
}

export function JobList({ batch, states, fields }) {
  const { group, step, exit_code, error, without_error } = query();
  const only = [step && `the name ${step}`, exit_code && `exit code ${exit_code}`, error && `the error “${error}”`].filter(Boolean).join(" and ");
  const notice = only && html`<p class="notice">Only those with ${only}. <a href=${here({ step: "", exit_code: "", error: "", without_error: "" })}>Show the others too.</a></p>`;
  return html`<${List} noun="jobs" states=${states} fields=${fields} more=${{ batch, group, step, exit_code, error, without_error }} notice=${notice}
    show=${(jobs) => html`<${JobTable} batch=${batch} jobs=${jobs} />`} />`;
}

export const Jobs = () => html`<${Heading} title="Jobs" />
  <${Card}><${JobList} states=${everyState(JOB_STATES)} fields=${[["name", "Name or sample"], ...FILTERS.slice(1)]} /><//>`;
