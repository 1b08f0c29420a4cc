// The share tree of a pool: projects within projects, and their users.
import { query } from "./address.js";
import { withQuery } from "./api.js";
import { count, plural } from "./format.js";
import { Loaded, SLOW_MS, useData } from "./loading.js";
import { Bullet, Card, Empty, Heading, Table, Tabs } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const POLL_MS = 4000;

// Each row comes before those beneath it. The users of the project default stand at the root.
function beneath(shares, parent, depth) {
  const projects = shares.projects.filter((p) => p.parent === parent);
  const users = shares.users.filter((u) => u.project === (parent ?? "default"));
  return [
    ...projects.flatMap((p) => [{ ...p, depth }, ...beneath(shares, p.project, depth + 1)]),
    ...users.map((u) => ({ ...u, depth })),
  ];
}

function Tree({ shares }) {
  const rows = beneath(shares, null, 0);
  if (!rows.length) return html`<${Empty} says="No one has held any of it lately." />`;
  const most = Math.max(...rows.flatMap((row) => [row.running_cores, row.fair_cores]));
  const name = (row) => html`<span class="branch" style=${{ marginLeft: `${1.4 * row.depth}em` }}>
    ${row.depth > 0 && "└ "}${row.user ?? html`<strong>${row.project}</strong>`}</span>`;
  const cores = (heading, key) => [heading, (row) => count(row[key]), "number"];
  const columns = [
    ["Project or user", name, "name"],
    ["Weight", (row) => row.weight, "number"],
    ["Running, against its fair share", (row) => html`<${Bullet} value=${row.running_cores} mark=${row.fair_cores} of=${most} />`, "wide"],
    cores("Running", "running_cores"), cores("Fair", "fair_cores"), cores("Waiting", "ready_cores"), cores("Recently", "recent_cores"),
  ];
  return html`<${Table} columns=${columns} rows=${rows} keyOf=${(row) => `${row.project}/${row.user}`} />
    <p class="quiet">In cores, of the pool's ${plural(shares.cores, "core")}. At each level, the next job goes to whoever holds least for their weight.</p>`;
}

export function Shares() {
  const { pool } = query();
  const tabs = ({ pools }) => html`<${Tabs} name="pool" choices=${pools.map(({ name }) => [name === "default" ? "" : name, name])} />`;
  return html`<${Heading} title="Shares"><${Loaded} from=${useData("/pools", SLOW_MS)} what="the pools">${tabs}<//><//>
    <${Card}><${Loaded} from=${useData(withQuery("/shares", { pool }), POLL_MS)} what="the shares">${(shares) => html`<${Tree} shares=${shares} />`}<//><//>`;
}
