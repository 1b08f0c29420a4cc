// This is the page of one job.
import { Ask, sends } from "./actions.js";
import { here, link, query } from "./address.js";
import { Hold, mayChange } from "./batch.js";
import { JobState, jobLink, nameOf } from "./batches.js";
import { field } from "./fields.js";
import { between, command, duration, moment, roughly, size } from "./format.js";
import { Loaded, useData } from "./loading.js";
import { Log } from "./log.js";
import { Card, Facts, Heading, Table, Waiting, timeline } from "./parts.js";
import { JobUse } from "./use.js";
import { html } from "./vendor/htm-preact.js";

const WAITING = ["Pending", "Ready", "Creating"];
const PARENTS_SHOWN = 100;

// The other nodes often fail too, so the server's error says which one is to blame.
const blamedNode = (attempt) => attempt.error?.match(/^node (\d+):/)?.[1] ?? 0;

// Gives the number at the place `rank` of indices such as 1-7:2,20.
function indexAt(indices, rank) {
  for (const run of indices.split(",")) {
    const [first, last = first, step = 1] = run.split(/[-:]/).map(Number);
    if (first + rank * step <= last) return first + rank * step;
    rank -= Math.floor((last - first) / step) + 1;
  }
}

// Gives the files that take a node's output. A variable that only the worker knows stays as it is.
function outputFiles({ batch_id, job_id, spec }, attempt, node) {
  const known = {
    BATCH_ID: batch_id, JOB_ID: job_id, ATTEMPT: attempt, RANK: spec.rank, COUNT: spec.array_size || spec.count, NODE_RANK: node,
    INDEX: spec.indices && indexAt(spec.indices, spec.rank), SLURM_ID: spec.slurm === "array" ? batch_id + job_id : null,
  };
  const fill = (written, braced, width, bare) => known[braced ?? bare]?.toString().padStart(width, "0") ?? written;
  const variable = /(?<!\$)\$(?:\{FAIRQ_(\w+)(?::0(\d\d?))?\}|FAIRQ_(RANK|COUNT|JOB_ID|BATCH_ID|ATTEMPT|\w+))/g;
  const isWritten = (file) => file && !/^\/dev\/std(out|err)$/.test(file) && (!node || file.includes("FAIRQ_NODE_RANK"));
  return [...new Set([spec.stdout, spec.stderr])].filter(isWritten).map((file) => file.replace(variable, fill));
}

const AGAIN = {
  lost: "was lost with its instance",
  interrupted: "was interrupted",
  preempted: "made way for another job",
  timeout: "ran out of time",
  cancelled: "was stopped, to be queued again",
};

// Says how the previous attempt ended.
function RanAgain({ attempts, waits }) {
  const before = attempts.at(waits ? -1 : -2);
  if (!before) return null;
  const cause = before.out_of_memory ? "ran out of memory" : (AGAIN[before.reason] ?? `ended with ${before.exit_code === null ? "an error" : `exit code ${before.exit_code}`}`);
  return html`<p class="notice"><strong>It ${waits ? "will run" : "ran"} again:</strong> attempt ${before.attempt}, on ${(before.nodes[blamedNode(before)] ?? before).instance}, ${cause}${before.error && ` (${before.error})`}.</p>`;
}

const TIMEOUT = [field("timeout", "Timeout", "text", { required: true, hint: "In all, from its start, such as 8h" })];

const MoreTime = ({ path, id, timeout }) => html`<${Ask} label="More time" title="More time for job ${id}" verb="Save" fields=${TIMEOUT}
  act=${(send, values) => send("PATCH", path, values).then(() => "Saved.")}>It has ${duration(timeout)} now.<//>`;

export function Job({ batch, id }) {
  const path = `/batches/${batch}/jobs/${id}`;
  return html`<${Loaded} from=${useData(path)} what="job ${batch}.${id}">${(job) => html`<${JobPage} job=${job} path=${path} />`}<//>`;
}

function JobPage({ job, path }) {
  const { spec, attempts, expected, batch_id: batch } = job;
  const attempt = attempts[query().attempt - 1] ?? attempts.at(-1);
  const node = attempt?.nodes.length ? +(query().node ?? blamedNode(attempt)) : undefined;
  const after = [...spec.after, ...spec.after_each];
  const parent = (named) => (typeof named === "number" ? jobLink(batch, named) : html`<a href=${link(`/batches/${batch}`, { step: named })}>${named}</a>`);
  const facts = [
    ["State", html`<${JobState} of=${job} />`],
    ["Exit code", job.exit_code],
    ["Estimated start", roughly(job.estimated_start)],
    ["Estimated end", roughly(job.estimated_end)],
    ["Timeout", spec.timeout && duration(spec.timeout)],
    ["Expected time", expected?.seconds_from && `${duration(expected.seconds)}, from ${expected.seconds_from}`],
    ["Memory asked", spec.memory && size(spec.memory)],
    ["Expected memory", expected?.memory_from && `${expected.memory ? size(expected.memory) : "too little to book"}, from ${expected.memory_from}`],
    ...["User", "Project", "Pool", "Group"].map((name) => [name, job[name.toLowerCase()]]),
    ["Image", spec.image],
    ["Nodes", spec.nodes > 1 && spec.nodes],
    ["After", after.length > 0 && html`<span class="links">${after.slice(0, PARENTS_SHOWN).map(parent)}${after.length > PARENTS_SHOWN && "…"}</span>`],
    ...Object.entries(job.attributes),
  ];
  const given = Object.entries(spec).filter(([, value]) => value && value.length !== 0);
  const [id, name, waits] = [`${batch}.${job.job_id}`, nameOf(job), WAITING.includes(job.state)];
  return html`<${Heading} title=${`Job ${id}${name ? ` · ${name}` : ""}`} above=${html`<a href=${link(`/batches/${batch}`)}>Batch ${batch}</a>`}>
      ${mayChange(job) && job.state === "Running" && !job.stopping && spec.timeout && html`<${MoreTime} path=${path} id=${id} timeout=${spec.timeout} />`}
      ${mayChange(job) && waits && html`<${Hold} path=${path} isHeld=${job.waiting?.reason === "held"} />`}
      ${mayChange(job) && (waits || job.state === "Running") && !job.stopping && html`<${Ask} label="Cancel job" kind="danger" title="Cancel job ${id}?"
        act=${sends("POST", `${path}/cancel`)} />`}
    <//>
    ${job.stopping && html`<p class="warning" role="status"><strong>Stopping.</strong> It gets a moment to end by itself before it is killed.</p>`}
    <${Waiting} says="Waiting" why=${job.waiting} />
    ${job.state === "Pending" && html`<${Parents} path=${path} />`}
    <${RanAgain} attempts=${attempts} waits=${waits} />
    ${job.error && html`<p class="trouble">${job.error}</p>`}
    <${Card}>
      <${Facts} of=${facts} /><pre tabindex="0">${command(spec.command)}</pre>
      <details><summary>The whole spec</summary><pre tabindex="0">${JSON.stringify(Object.fromEntries(given), null, 2)}</pre></details>
    <//>
    ${node >= 0 && html`<${Members} attempt=${attempt} shown=${node} />`}
    ${attempt && html`<${Log} key="${attempt.attempt} ${node}" path=${path} attempt=${attempt.attempt} node=${node} isLast=${attempt === attempts.at(-1)}
      files=${outputFiles(job, attempt.attempt, node)} isWanted=${["Failed", "Error"].includes(job.state)} />`}
    <${JobUse} usage=${job.usage} samples=${attempts.at(-1)?.samples ?? []} isRetried=${attempts.length > 1} />
    ${attempt && html`<${Attempts} attempts=${attempts} />`}`;
}

function Parents({ path }) {
  const columns = [["Job", (j) => jobLink(j.batch_id, j.job_id, j.name), "wide wraps"], ["State", (j) => html`<${JobState} of=${j} />`]];
  return html`<${Loaded} from=${useData(`${path}/parents`)} what="the jobs that it waits for">
    ${({ jobs }) => jobs.length > 0 && html`<${Card} title="It waits for" aside=${jobs.length >= 10 && "the first ten"}><${Table} columns=${columns} rows=${jobs} /><//>`}
  <//>`;
}

const ending = (part) => part.error ?? (part.reason === "exited" ? `exit ${part.exit_code}` : part.reason);

function Members({ attempt, shown }) {
  const columns = [
    ["Node", (m) => m.node],
    ["Instance", (m) => m.instance, "name"],
    ["Address", (m) => m.address, "name"],
    ["Ended", (m) => ending(m) ?? "still running", "wide wraps"],
    ["Log", (m) => (m.node === shown ? "shown below" : html`<a href=${here({ node: m.node, at: "" })}>Log of node ${m.node}</a>`)],
  ];
  return html`<${Card} title="Members"><div class="scrolls tall"><${Table} columns=${columns} rows=${attempt.nodes} keyOf=${(m) => m.node} /></div><//>`;
}

function Attempts({ attempts }) {
  const [heading, draw] = timeline(attempts);
  const columns = [
    ["Attempt", (a) => html`<a href=${here({ attempt: a.attempt, at: "" })}>Attempt ${a.attempt}</a>`],
    ["Instance", (a) => a.nodes.map((m) => m.instance).join(", ") || a.instance, "name"],
    ["Started", (a) => moment(a.started_at)],
    ["Took", (a) => duration(between(a.started_at, a.finished_at)), "number"],
    [heading, (a) => draw([a]), "wide"],
    ["Ended", ending, "wraps"],
  ];
  return html`<${Card} title="Attempts"><${Table} columns=${columns} rows=${attempts} keyOf=${(a) => a.attempt} /><//>`;
}
