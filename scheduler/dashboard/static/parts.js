// What several pages are made of. Values only ever become text nodes, never markup.
import { go, here, query } from "./address.js";
import { between, count, duration, plural, withLocalTimes } from "./format.js";
import { html, useEffect, useRef } from "./vendor/htm-preact.js";

export const PAGE_SIZE = 50;
export const JOB_STATES = ["Success", "Failed", "Error", "Cancelled", "Running", "Creating", "Ready", "Pending"];

export const State = ({ of }) => html`<span class="state is-${of}">${of}</span>`;

export function Heading({ title, above, children }) {
  useEffect(() => void (document.title = `${title} · fairq`), [title]);
  return html`<div class="heading">
    <div>${above && html`<p class="above">${above}</p>`}<h1>${title}</h1></div>
    <div class="actions">${children}</div>
  </div>`;
}

export const Card = ({ id, title, aside, children }) => html`<section class="card" id=${id}>
  ${title && html`<header><h2>${title}</h2><div class="aside">${aside}</div></header>`}${children}
</section>`;

export const Empty = ({ says, command, children }) => html`<div class="empty">
  <p><strong>${says}</strong> ${children}</p>${command && html`<pre>${command}</pre>`}
</div>`;

export const Waiting = ({ says, why }) => why && html`<p class="notice"><strong>${says} (${why.reason.replace("_", " ")}):</strong> ${withLocalTimes(why.detail)}</p>`;

// Each column is its heading, what a row shows in it, and its classes. On a phone a row is a card.
export function Table({ columns: given, rows, keyOf, total }) {
  const columns = given.filter(Boolean);
  const cell = (row, [name, show, kind = ""]) => {
    const shown = show(row) ?? null;
    return html`<td class="${kind} ${shown === null || shown === false ? "blank" : ""}" data-label=${name}>${shown ?? html`<span class="quiet">–</span>`}</td>`;
  };
  const line = (row) => html`<tr key=${keyOf?.(row)}>${columns.map((column) => cell(row, column))}</tr>`;
  return html`<div class="scrolls"><table class="cards">
    <thead><tr>${columns.map(([name, , kind]) => html`<th scope="col" class=${kind}>${name}</th>`)}</tr></thead>
    <tbody>${rows.map(line)}</tbody>${total && html`<tfoot>${line(total)}</tfoot>`}
  </table></div>`;
}

// Draws a bar of `value`, on a scale that ends at `of`.
export function Bullet({ value, of, mark, kind, colour }) {
  const along = (amount) => `${amount && 100 * Math.min(1, amount / of)}%`;
  return html`<div class="bullet ${kind || ""}"><i style=${{ width: along(value), background: colour }} />${mark >= 0 && html`<b style=${{ left: along(mark) }} />`}</div>`;
}

export const Facts = ({ of }) => html`<dl class="facts">
  ${of.filter(([, value]) => value || value === 0).map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
</dl>`;

export function Progress({ counts }) {
  const present = JOB_STATES.filter((state) => counts[state]);
  const said = present.map((state) => `${count(counts[state])} ${state}`).join(", ") || "no jobs";
  return html`<div class="progress" role="img" aria-label=${said} title=${said}>
    ${present.map((state) => html`<i class="is-${state}" style=${{ flexGrow: counts[state] }} />`)}
  </div>`;
}

export function Ended({ of: { counts, n_jobs } }) {
  const bad = counts.Failed + counts.Error;
  return html`${count(counts.Success + counts.Cancelled + bad)} of ${count(n_jobs)}
    ${bad > 0 && html` <span class="bad">· ${count(bad)} failed</span>`}`;
}

// These links set one parameter. Each choice is its value and its label.
export const Tabs = ({ name, choices }) => html`<nav class="tabs" aria-label=${name}>
  ${choices.map(([value, label]) => html`<a href=${here({ [name]: value })} aria-current=${(query()[name] ?? "") === value && "true"}>${label}</a>`)}
</nav>`;

export const submitted = (use) => (event) => {
  event.preventDefault();
  use(Object.fromEntries([...new FormData(event.target)].map(([name, text]) => [name, text.trim()])));
};

// Each field is a parameter, its label, and perhaps its type.
export function Search({ fields, verb = "Search" }) {
  const form = useRef();
  useEffect(() => fields.forEach(([name]) => (form.current.elements[name].value = query()[name] ?? "")), [location.search]);
  return html`<form class="row" role="search" ref=${form} onSubmit=${submitted((values) => go(here(values)))}>
    ${fields.map(([name, label, type]) => type === "date"
      ? html`<label class="check">${label}<input name=${name} type="date" /></label>`
      : html`<input name=${name} type="search" autocapitalize="none" aria-label=${label} placeholder=${label} />`)}
    <button>${verb}</button>
  </form>`;
}

export function Pager({ of: { total, next_cursor } }) {
  const page = +(query().page ?? 1);
  return html`<nav class="pager" aria-label="Pages">
    <span class="quiet">${count(total)} in all${total > PAGE_SIZE && ` · page ${count(page)} of ${count(Math.ceil(total / PAGE_SIZE))}`}</span>
    ${page > 1 && html`<a class="button" href=${here({ page: page - 1 })}>Previous</a>`}
    ${next_cursor && html`<a class="button" href=${here({ page: page + 1 })}>Next</a>`}
  </nav>`;
}

function stateOf({ reason, exit_code }) {
  if (reason === "exited") return exit_code ? "Failed" : "Success";
  return reason === null ? "Running" : ["error", "timeout", "lost"].includes(reason) ? "Error" : "Cancelled";
}

// Gives a heading, and a function that draws some attempts on the scale of `all`.
export function timeline(all) {
  const start = all.map((attempt) => attempt.started_at).sort()[0];
  const whole = Math.max(0.001, ...all.map((attempt) => between(start, attempt.finished_at)));
  const bar = (attempt) => {
    const took = between(attempt.started_at, attempt.finished_at);
    const place = { left: `${(100 * between(start, attempt.started_at)) / whole}%`, width: `${(100 * took) / whole}%` };
    const said = `Attempt ${attempt.attempt} on ${attempt.instance}: ${attempt.reason ?? "running"}, ${duration(took)}`;
    return html`<i class="is-${stateOf(attempt)}" style=${place} title=${said} role="img" aria-label=${said} />`;
  };
  const heading = all.length ? `Timeline · ${plural(all.length, "attempt")} over ${duration(whole)}` : "Timeline";
  return [heading, (some) => html`<div class="timeline">${some.map(bar)}</div>`];
}
