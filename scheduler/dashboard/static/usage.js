// Hours and cost.
import { here, link, query } from "./address.js";
import { get, withQuery } from "./api.js";
import { Loaded, SLOW_MS, useLoad } from "./loading.js";
import { Bullet, Card, Empty, Heading, Search, Table, Tabs } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const FIGURES = [["Core-hours", "core_hours"], ["GiB-hours", "memory_gib_hours"], ["GPU-hours", "gpu_hours"], ["Cost", "cost"]];
const GROUPINGS = [["", "By user"], ...["project", "pool", "month", "day"].map((by) => [by, `By ${by}`])];

// Each is its label and its first day. Days are in UTC, and a week begins on Monday.
function periods(now) {
  const daysAgo = (days) => new Date(now - days * 86400000).toISOString().slice(0, 10);
  return [["All time", ""], ["This month", daysAgo(now.getUTCDate() - 1)], ["This week", daysAgo((now.getUTCDay() + 6) % 7)], ["Today", daysAgo(0)]];
}

// A project's row includes those within it, so the total is taken from `whole`.
function Report({ usage, whole, by }) {
  if (!usage.length) return html`<${Empty} says="Nothing ran in this time." command="fairq run -- sleep 10">Widen the dates, or run a job:<//>`;
  const most = Math.max(...usage.map((row) => row.core_hours));
  const total = Object.fromEntries(FIGURES.map(([, key]) => [key, whole.reduce((sum, row) => sum + row[key], 0)]));
  const columns = [
    [by[0].toUpperCase() + by.slice(1), (row) => row[by] ?? "Total", "name"],
    ["Of the largest", (row) => row !== total && html`<${Bullet} value=${row.core_hours} of=${most} />`, "wide"],
    ...FIGURES.map(([name, key]) => [name, (row) => row[key].toLocaleString("en", { minimumFractionDigits: 3, maximumFractionDigits: 3 }), "number"]),
  ];
  return html`<${Table} columns=${columns} rows=${["day", "month"].includes(by) ? usage : usage.toSorted((a, b) => b.core_hours - a.core_hours)} total=${total} />`;
}

export function Usage() {
  const { since = "", until } = query();
  const by = query().by || "user";
  const roll_up = by === "project";
  const read = async (options) => {
    const rows = async (more) => (await get(withQuery("/usage", { since, until, ...more }), options)).usage;
    const usage = await rows({ by, roll_up });
    return { usage, whole: roll_up ? await rows({ by: "pool" }) : usage };
  };
  return html`<${Heading} title="Usage"><a class="button" download="usage.csv" href=${link("/api/v1/usage", { by, since, until, roll_up, format: "csv" })}>Download CSV</a><//>
    <${Card}>
      <div class="row apart">
        <${Tabs} name="by" choices=${GROUPINGS} />
        <nav class="tabs" aria-label="period">${periods(new Date()).map(([label, first]) =>
          html`<a href=${here({ since: first, until: "" })} aria-current=${since === first && !until && "true"}>${label}</a>`)}</nav>
        <${Search} verb="Show" fields=${[["since", "From", "date"], ["until", "To", "date"]]} />
      </div>
      <${Loaded} from=${useLoad(read, location.search, SLOW_MS)} what="the usage">${(found) => html`<${Report} ...${found} by=${by} />`}<//>
      <p class="quiet">Days are in UTC, and both dates count.${roll_up && " A project includes those within it."}</p>
    <//>`;
}
