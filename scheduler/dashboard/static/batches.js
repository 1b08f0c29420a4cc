// The lists of batches and of jobs, and one batch.
import { change, go, here, query, root, session, useData, withQuery } from "./data.js";
import { between, count, duration, moment } from "./format.js";
import { Card, Confirmed, Empty, Ended, Facts, Heading, JOB_STATES, Loaded, PAGE_SIZE, Pager, Progress, Search, State, Table, Tabs, timeline } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const FILTERS = [["name", "Name"], ["user", "User"], ["project", "Project"], ["attribute", "key=value"]];
const GROUPS_SHOWN = 200;
// A search by name or attribute reads jobs, so it is repeated less often.
const SEARCH_MS = 15000;

export const mayChange = (owned) => session.admin || owned.user === session.user;
export const jobLink = (batch, job) => html`<a href="${root}/batches/${batch}/jobs/${job}">${batch}.${job}</a>`;

// With its row of a sample sheet, unless the name has that.
const nameOf = ({ name, attributes: { row } }) => (name && row && !name.includes(row) ? `${name} (${row})` : (name ?? row));
const batchLink = (id) => id && html`<a href="${root}/batches/${id}">batch ${id}</a>`;

function useList(path, more) {
  const { name, user, project, attribute, state, group, page } = query();
  const filters = { name, user, project, attribute, state, group, page, ...more };
  const period = name || attribute ? SEARCH_MS : undefined;
  return useData(withQuery(path, { all_users: true, totals: true, limit: PAGE_SIZE, ...filters }), period);
}

const everyState = (states) => [["", "All"], ...states.map((state) => [state, state])];

const NoneFound = ({ page, noun }) => page.total_unfiltered
  ? html`<${Empty} says="No ${noun} match."><a href=${location.pathname}>Clear the filters.</a><//>`
  : html`<${Empty} says="There are no ${noun} yet." command="fairq submit --count 10 -- 'echo part $FAIRQ_RANK'">Submit some:<//>`;

export function Batches() {
  const columns = [
    ["Batch", (b) => html`<a href="${root}/batches/${b.id}">${b.id}${b.name && ` · ${b.name}`}</a>`, "name"],
    ["State", (b) => html`<${State} of=${b.state} />`],
    ["Progress", (b) => html`<${Progress} counts=${b.counts} />`, "wide"],
    ["Jobs ended", (b) => html`<${Ended} of=${b} />`],
    ["User", (b) => html`<a href=${here({ user: b.user })}>${b.user}</a>`],
    ["Project", (b) => b.project],
    ["Submitted", (b) => moment(b.created_at)],
    ["Took", (b) => duration(between(b.created_at, b.finished_at)), "number"],
  ];
  return html`<${Heading} title="Batches" /><${Card}>
    <div class="row apart"><${Tabs} name="state" choices=${everyState(["Running", "Success", "Failed", "Cancelled"])} /><${Search} fields=${FILTERS} /></div>
    <${Loaded} from=${useList("/batches")}>${(page) => page.batches.length
      ? html`<${Table} columns=${columns} rows=${page.batches} keyOf=${(b) => b.id} /><${Pager} of=${page} noun="in all" />`
      : html`<${NoneFound} page=${page} noun="batches" />`}<//>
  <//>`;
}

function JobList({ batch, states, fields }) {
  const list = useList("/jobs", { batch });
  const job = batch && list.data?.jobs.filter((j) => j.n_attempts).map((j) => j.job_id);
  const attempts = useData(job?.length ? withQuery(`${root}/batches/${batch}/attempts`, { job }) : null).data?.attempts ?? [];
  const [heading, draw] = timeline(attempts);
  const columns = [
    ["Job", (j) => jobLink(j.batch_id, j.job_id)],
    ["Name", nameOf, "name"],
    ["State", (j) => html`<${State} of=${j.state} />`],
    batch ? [heading, (j) => draw(attempts.filter((a) => a.job_id === j.job_id)), "wide"] : ["User", (j) => j.user],
    ["Took", (j) => (j.finished_at || j.state === "Running" ? duration(between(j.started_at, j.finished_at)) : null), "number"],
    ["Exit", (j) => j.exit_code, "number"],
    ["Note", (j) => html`<span title=${j.waiting?.detail ?? j.error}>${j.waiting?.detail ?? j.error}</span>`, "name quiet"],
  ];
  return html`<div class="row apart"><${Tabs} name="state" choices=${states} /><${Search} fields=${fields} /></div>
    <${Loaded} from=${list}>${(page) => page.jobs.length
      ? html`<${Table} columns=${columns} rows=${page.jobs} keyOf=${(j) => `${j.batch_id}.${j.job_id}`} /><${Pager} of=${page} noun="in all" />`
      : html`<${NoneFound} page=${page} noun="jobs" />`}<//>`;
}

export const Jobs = () => html`<${Heading} title="Jobs" />
  <${Card}><${JobList} states=${everyState(JOB_STATES)} fields=${FILTERS} /><//>`;

export const Batch = ({ id }) => html`<${Loaded} from=${useData(`/batches/${id}`)}>${(batch) => html`<${BatchPage} batch=${batch} />`}<//>`;

function BatchPage({ batch }) {
  const { id, counts } = batch;
  const retry = async () => {
    if (batch.retried_as && !confirm(`Batch ${id} was already retried as ${batch.retried_as}. Retry it again?`)) return;
    const next = await change("POST", `/batches/${id}/retry`);
    if (next) go(`${root}/batches/${next.id}`);
  };
  const states = JOB_STATES.filter((s) => counts[s]).map((s) => [s, html`<i class="dot is-${s}" />${s} ${count(counts[s])}`]);
  const facts = [
    ["State", html`<${State} of=${batch.state} />`],
    ["Jobs ended", html`<${Ended} of=${batch} />`],
    ["User", batch.user],
    ["Project", batch.project],
    ["Submitted", moment(batch.created_at)],
    [batch.complete ? "Took" : "So far", duration(between(batch.created_at, batch.finished_at))],
    ["Estimated finish", moment(batch.estimated_finish)],
    ["Cancelled", batch.cancel_reason],
    [batch.left_out ? "Resumes" : "Retry of", batchLink(batch.retry_of)],
    ["Left out as done", batch.left_out && count(Object.values(batch.left_out).reduce((a, b) => a + b, 0))],
    ["Retried as", batchLink(batch.retried_as)],
    ...Object.entries(batch.attributes),
  ];
  return html`<${Heading} title=${`Batch ${id}${batch.name ? ` · ${batch.name}` : ""}`} above=${html`<a href="${root}/batches">Batches</a>`}>
      ${mayChange(batch) && !batch.complete && html`<${Confirmed} asks="Cancel batch ${id}?" then=${() => change("POST", `/batches/${id}/cancel`)}>Cancel batch<//>`}
      ${mayChange(batch) && batch.complete && counts.Success < batch.n_jobs && html`<button onClick=${retry}>Retry what did not succeed</button>`}
    <//>
    ${batch.waiting && html`<p class="notice"><strong>Nothing runs (${batch.waiting.reason.replace("_", " ")}):</strong> ${batch.waiting.detail}</p>`}
    <${Card}><${Facts} of=${facts} /><${Progress} counts=${counts} /><//>
    ${counts.Failed + counts.Error > 0 && html`<${Failures} id=${id} total=${counts.Failed + counts.Error} />`}
    <${Groups} id=${id} />
    <${Card} title="Jobs"><${JobList} batch=${id} states=${[["", "All"], ...states]} fields=${[FILTERS[0], ["group", "Group"], FILTERS[3]]} /><//>`;
}

function Failures({ id, total }) {
  const { failures = [], unread } = useData(`/batches/${id}/failures`, total > 500 ? SEARCH_MS : undefined).data ?? {};
  const columns = [
    ["Jobs", (f) => count(f.count), "number"],
    ["State", (f) => html`<${State} of=${f.state} />`],
    ["Exit", (f) => f.exit_code, "number"],
    ["Error", (f) => f.error, "wide wraps"],
    ["Open", (f) => html`<span class="links">${f.jobs.map((job) => jobLink(id, job))}${f.count > f.jobs.length && html`<a href=${here({ state: f.state })}>all ${f.state}</a>`}</span>`],
  ];
  return html`<${Card} title="Failures" aside=${unread > 0 && `and ${count(unread)} more`}><${Table} columns=${columns} rows=${failures} /><//>`;
}

function Groups({ id }) {
  const groups = useData(`/batches/${id}/groups`).data?.groups ?? [];
  const columns = [
    ["Group", (g) => html`<a href=${here({ group: g.group })}>${g.group}</a>`, "name"],
    ["Progress", (g) => html`<${Progress} counts=${g.counts} />`, "wide"],
    ["Jobs ended", (g) => html`<${Ended} of=${g} />`],
  ];
  return groups.length > 0 && html`<${Card} title="Groups" aside=${groups.length > GROUPS_SHOWN && `the first ${GROUPS_SHOWN} of ${count(groups.length)}`}>
    <div class="scrolls tall"><${Table} columns=${columns} rows=${groups.slice(0, GROUPS_SHOWN)} keyOf=${(g) => g.group} /></div>
  <//>`;
}
