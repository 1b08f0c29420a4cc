// A pipeline's steps, as a graph: each stands one level after the last of those that it follows.
import { plural } from "./format.js";
import { Loaded, useData } from "./loading.js";
import { Card, Ended, Progress } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const [HEIGHT, ALONG, ACROSS] = [70, 48, 14];
const NARROW = matchMedia("(max-width: 860px)");

// Jobs form no circle, but their names may.
function levels(steps) {
  const found = new Map();
  const levelOf = (name) => {
    if (!found.has(name)) {
      found.set(name, -1);
      found.set(name, 1 + Math.max(-1, ...steps.find((step) => step.name === name).after.map(levelOf)));
    }
    return found.get(name);
  };
  return steps.map((step) => levelOf(step.name));
}

function Graph({ steps, linkTo }) {
  // It runs to the right, or on a phone downwards. A place is how far along, and how far across.
  const isDown = NARROW.matches;
  const xy = (along, across) => (isDown ? [across, along] : [along, across]);
  const boxWidth = isDown ? 94 : 156;
  const [length, breadth] = xy(boxWidth, HEIGHT);
  const all = levels(steps);
  const lane = (n) => all.slice(0, n).filter((level) => level === all[n]).length;
  const place = new Map(steps.map((step, n) => [step.name, [all[n] * (length + ALONG), ACROSS + lane(n) * (breadth + ACROSS)]]));
  const [width, height] = xy(...[length, breadth].map((size, axis) => size + Math.max(...[...place.values()].map((at) => at[axis]))));

  const arrow = (from, to) => {
    const [[a, b], [c, d]] = [place.get(from), place.get(to)];
    const [start, end, out, into, half] = [a + length, c - 2, b + breadth / 2, d + breadth / 2, ALONG / 2];
    // One that skips a level goes through the gap beside the steps there.
    const gap = b - ACROSS / 2;
    const way = end - start < ALONG
      ? `C ${xy(start + half, out)} ${xy(end - half, into)} ${xy(end, into)}`
      : `C ${xy(start + half, out)} ${xy(start + 8, gap)} ${xy(start + ALONG, gap)} L ${xy(end - ALONG, gap)} C ${xy(end - 16, gap)} ${xy(end - 32, into)} ${xy(end, into)}`;
    return html`<path d="M ${xy(start, out)} ${way} M ${xy(end - 6, into - 4)} L ${xy(end, into)} L ${xy(end - 6, into + 4)}" />`;
  };
  const box = ({ name, pattern, counts, after }) => {
    const [left, top] = xy(...place.get(name));
    const n_jobs = Object.values(counts).reduce((a, b) => a + b);
    return html`<li key=${name} title=${name} aria-label="${name || "unnamed"}: ${plural(n_jobs, "job")}${after.length ? `, after ${after.join(", ")}` : ""}"
      style=${{ left: `${left}px`, top: `${top}px`, width: `${boxWidth}px`, height: `${HEIGHT}px` }}>
      <strong>${name ? linkTo(name, pattern) : "unnamed"}</strong><${Progress} counts=${counts} /><small><${Ended} of=${{ counts, n_jobs }} /></small>
    </li>`;
  };
  return html`<div class="scrolls"><div class="graph" style=${{ width: `${width}px`, height: `${height}px` }}>
    <svg width=${width} height=${height} aria-hidden="true">${steps.flatMap((step) => step.after.map((parent) => arrow(parent, step.name)))}</svg>
    <ol aria-label="Steps">${steps.map(box)}</ol>
  </div></div>`;
}

export const Steps = ({ id, period, linkTo }) => html`<${Loaded} from=${useData(`/batches/${id}/steps`, period)} what="the steps">
  ${({ steps }) => steps.length > 0 && html`<${Card} title="Steps"><${Graph} steps=${steps} linkTo=${linkTo} /><//>`}
<//>`;
