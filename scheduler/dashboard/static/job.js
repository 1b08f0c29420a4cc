// One job.
import { jobLink, mayChange } from "./batches.js";
import { Chart } from "./chart.js";
import { change, here, query, root, useData, withQuery } from "./data.js";
import { between, command, count, duration, moment, size } from "./format.js";
import { Log } from "./log.js";
import { Card, Confirmed, Facts, Heading, Loaded, State, Table, timeline } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const UNFINISHED = ["Pending", "Ready", "Creating", "Running"];
const PARENTS_SHOWN = 100;

export function Job({ batch, id }) {
  const path = `/batches/${batch}/jobs/${id}`;
  return html`<${Loaded} from=${useData(path)}>${(job) => html`<${JobPage} job=${job} path=${path} />`}<//>`;
}

function JobPage({ job, path }) {
  const { spec, attempts, batch_id: batch } = job;
  const attempt = attempts[query().attempt - 1] ?? attempts.at(-1);
  const parent = (named) => typeof named === "number"
    ? jobLink(batch, named)
    : html`<a href=${withQuery(`${root}/batches/${batch}`, { name: named })}>${named}</a>`;
  const facts = [
    ["State", html`<${State} of=${job.state} />`],
    ["Exit code", job.exit_code],
    ["Estimated start", moment(job.estimated_start)],
    ["Estimated end", moment(job.estimated_end)],
    ...["User", "Project", "Pool", "Group"].map((name) => [name, job[name.toLowerCase()]]),
    ["Image", spec.image],
    ["Timeout", spec.timeout && duration(spec.timeout)],
    ["After", spec.after.length > 0 && html`<span class="links">${spec.after.slice(0, PARENTS_SHOWN).map(parent)}${spec.after.length > PARENTS_SHOWN && "…"}</span>`],
    ...Object.entries(job.attributes),
  ];
  const given = Object.entries(spec).filter(([, value]) => value && value.length !== 0);
  const title = `Job ${batch}.${job.job_id}${job.name ? ` · ${job.name}` : ""}`;
  return html`<${Heading} title=${title} above=${html`<a href="${root}/batches/${batch}">Batch ${batch}</a>`}>
      ${mayChange(job) && UNFINISHED.includes(job.state) && html`<${Confirmed} asks="Cancel this job?" then=${() => change("POST", `${path}/cancel`)}>Cancel job<//>`}
    <//>
    ${job.waiting && html`<p class="notice"><strong>Waiting (${job.waiting.reason.replace("_", " ")}):</strong> ${job.waiting.detail}</p>`}
    ${job.error && html`<p class="trouble">${job.error}</p>`}
    <${Card}>
      <${Facts} of=${facts} /><pre tabindex="0">${command(spec.command)}</pre>
      <details><summary>The whole spec</summary><pre tabindex="0">${JSON.stringify(Object.fromEntries(given), null, 2)}</pre></details>
    <//>
    ${attempt && html`<${Log} path=${path} attempt=${attempt.attempt} isLive=${!attempt.finished_at} />`}
    <${Resources} spec=${spec} attempt=${attempt} />
    ${attempt && html`<${Attempts} attempts=${attempts} />`}`;
}

function Resources({ spec, attempt }) {
  const measured = attempt?.cpu_seconds != null;
  const main = attempt?.steps.find((step) => step.name === "main");
  const seconds = measured && Math.max(0.001, main ? main.ended_s - main.began_s : between(attempt.started_at, attempt.finished_at));
  const rows = [
    { name: "Cores", asked: spec.cpu, used: measured ? attempt.cpu_seconds / seconds / (spec.nodes ?? 1) : null, show: count },
    { name: "Memory, at its peak", asked: spec.memory, used: attempt?.peak_memory, show: size },
    ...(spec.gpus ? [{ name: "GPUs", asked: spec.gpus, show: count }] : []),
  ];
  const bar = ({ asked, used }) => html`<div class="bullet">
    ${asked && used != null && html`<i style=${{ width: `${(100 * used) / Math.max(asked, used)}%` }} /><b style=${{ left: `${(100 * asked) / Math.max(asked, used)}%` }} />`}
  </div>`;
  const columns = [
    ["Resource", (row) => row.name],
    ["Asked", (row) => row.asked && row.show(row.asked), "number"],
    ["Used", (row) => (row.used == null ? null : row.show(row.used)), "number"],
    [measured ? "" : "Use is known once an attempt has ended", bar, "wide"],
  ];
  const samples = attempt?.samples ?? [];
  const chart = (label, field, show) => html`<${Chart} label=${label} isClock=${false} show=${show} tick=${show}
    times=${samples.map((s) => s.at_s)} lines=${[{ label: "used", values: samples.map((s) => s[field]), colour: "accent", filled: true }]} />`;
  return html`<${Card} title="Asked and used"><${Table} columns=${columns} rows=${rows} />
    ${samples.length > 1 && html`<div class="split">${chart("Cores", "cores", count)}${chart("Memory", "memory", size)}</div>`}
  <//>`;
}

function Attempts({ attempts }) {
  const [heading, draw] = timeline(attempts);
  const columns = [
    ["Attempt", (a) => html`<a href=${here({ attempt: a.attempt, at: "" })}>${a.attempt}</a>`],
    ["Instance", (a) => a.instance],
    ["Started", (a) => moment(a.started_at)],
    ["Took", (a) => duration(between(a.started_at, a.finished_at)), "number"],
    [heading, (a) => draw([a]), "wide"],
    ["Ended", (a) => a.error ?? (a.reason === "exited" ? `exit ${a.exit_code}` : a.reason), "wraps"],
  ];
  return html`<${Card} title="Attempts"><${Table} columns=${columns} rows=${attempts} keyOf=${(a) => a.attempt} /><//>`;
}
