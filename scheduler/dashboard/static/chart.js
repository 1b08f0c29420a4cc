// Lines over time, drawn by uPlot in the colours of the theme.
import { clock, compact, count } from "./format.js";
import { html, useEffect, useRef, useState } from "./vendor/htm-preact.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");

export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// A line is broken where its times are far more than `step` apart.
function withGaps(times, columns, step) {
  const isAfterGap = (n) => times[n] - times[n - 1] > 2 * step + 3;
  const broken = (values, filler) => values.flatMap((value, n) => (isAfterGap(n) ? [filler(n), value] : [value]));
  return [broken(times, (n) => times[n] - step), ...columns.map((values) => broken(values, () => null))];
}

// Ticks that are closer than their labels can tell would read the same.
const once = (labels) => labels.map((label, n) => (label === labels[n - 1] ? null : label));

// Each of `lines` has a label, values, a colour's name, and may be dashed or filled.
export function Chart({ label, times, step, lines, height = 130, show = count, tick = compact, isClock = true }) {
  const [box, plot] = [useRef(), useRef()];
  const [dark, setDark] = useState(DARK.matches);
  const [at, setAt] = useState(null);
  const data = withGaps(times, lines.map((line) => line.values), step);

  useEffect(() => {
    const axis = { stroke: colour("quiet"), font: "11px system-ui", ticks: { show: false } };
    const when = (seconds) => (isClock ? clock(seconds * 1000).replace(/:00$/, "") : `${seconds} s`);
    const series = lines.map((line) => ({
      stroke: colour(line.colour),
      fill: line.filled ? `${colour(line.colour)}22` : undefined,
      dash: line.dashed ? [5, 5] : undefined,
      width: line.dashed ? 1.25 : 2,
      points: { show: (drawn) => drawn.data[0].length < 3 },
    }));
    const options = {
      width: box.current.clientWidth,
      height,
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      padding: [8, 24, 0, 0],
      scales: { x: { time: isClock }, y: { range: (_, __, most) => [0, most * 1.1 || 1] } },
      axes: [
        { ...axis, size: 24, space: 90, grid: { show: false }, values: (_, all) => once(all.map(when)) },
        { ...axis, size: 56, space: 28, grid: { stroke: colour("line"), width: 1 }, values: (_, all) => once(all.map(tick)) },
      ],
      series: [{}, ...series],
      hooks: { setCursor: [(drawn) => setAt(drawn.cursor.idx)] },
    };
    const drawn = (plot.current = new uPlot(options, data, box.current));
    const resizing = new ResizeObserver(([entry]) => drawn.setSize({ width: entry.contentRect.width, height }));
    resizing.observe(box.current);
    const retheme = () => setDark(DARK.matches);
    DARK.addEventListener("change", retheme);
    return () => {
      DARK.removeEventListener("change", retheme);
      resizing.disconnect();
      drawn.destroy();
    };
  }, [dark, lines.map((line) => line.label + line.colour).join()]);
  useEffect(() => plot.current.setData(data), [times]);

  const shown = (value) => (value == null ? "–" : show(value));
  return html`<figure>
    <figcaption>
      <strong>${label}</strong>
      ${lines.map((line, n) => line.label && html`<span class="key">
        <i class=${line.dashed && "dashed"} style=${{ borderColor: `var(--${line.colour})` }} />
        <span>${line.label}</span> <b>${shown(data[n + 1].at(at ?? -1))}</b>
      </span>`)}
    </figcaption>
    <div class="chart" ref=${box} role="img" aria-label=${label} />
  </figure>`;
}
