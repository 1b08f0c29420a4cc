// Who holds what of each pool, now and over time.
import { Chart } from "./chart.js";
import { here, link, query } from "./address.js";
import { get, withQuery } from "./api.js";
import { count, plural, sentence, zone } from "./format.js";
import { Loaded, useLoad } from "./loading.js";
import { Bullet, Card, Empty, Heading, Tabs } from "./parts.js";
import { PoolTrouble, joinCommand } from "./pools.js";
import { html, useEffect, useRef } from "./vendor/htm-preact.js";

const USERS_AT_FIRST = 8;
const RECENT_POINTS = 15;
const COLOURS = ["c0", "c1", "c2", "c3", "c4"];
const SPANS = [["", "10 min"], ["2h", "2 h"], ["24h", "24 h"]];

export function Overview() {
  const { span, user } = query();
  // The page stays while another user's lines load, and so does the reader's place in it.
  const loaded = useLoad((options) => get(withQuery("/overview", { span, user }), options), span ?? "");
  useEffect(() => void (loaded.data && loaded.reload()), [user]);
  return html`<${Heading} title="Overview"><span class="quiet">Times are in ${zone()}.</span><${Tabs} name="span" choices=${SPANS} /><//>
    <${Loaded} from=${loaded} what="the overview">
      ${({ pools }) => pools.toSorted((a, b) => activity(b) - activity(a)).map((pool) => html`<${Pool} key=${pool.pool} pool=${pool} />`)}
    <//>`;
}

const wasUsed = (pool, from = 0) => [pool.running_cores, pool.ready_jobs, pool.jobs_per_second].some((values) => values.slice(from).some(Boolean));
// A pool goes down the page only after a pause, so that bursts of work do not shuffle the cards.
const activity = (pool) => wasUsed(pool) + wasUsed(pool, -RECENT_POINTS);

// A user keeps the colour that is `known` for them, unless one who is also drawn has it.
function coloursFor(users, known) {
  const colours = new Map();
  const free = () => COLOURS.filter((colour) => ![...colours.values()].includes(colour));
  for (const user of users) if (free().includes(known.get(user))) colours.set(user, known.get(user));
  for (const user of users.filter((each) => !colours.has(each))) {
    colours.set(user, free().find((colour) => ![...known.values()].includes(colour)) ?? free()[0]);
    known.set(user, colours.get(user));
  }
  return colours;
}

function Pool({ pool }) {
  const cores = pool.cores_now;
  const aside = `${plural(cores, "core")} · ${plural(pool.users.length, "user")} with work`;
  const known = useRef(new Map()).current;
  const notices = pool.notices.map((notice) => html`<p class="notice">${sentence(notice)}</p>`);
  if (!wasUsed(pool)) {
    const hint = cores
      ? html`<${Empty} says="Nothing has run here lately." command=${`fairq submit --pool ${pool.pool} --count 20 -- sleep 30`}>Try:<//>`
      : html`<${Empty} says="It has no instances, and no work." command=${joinCommand(pool.pool)}>Unless it has a provider, start a worker:<//>`;
    return html`<${Card} title="Pool ${pool.pool}" aside=${aside}>${notices}${pool.trouble ? html`<${PoolTrouble} of=${pool.trouble} />` : hint}<//>`;
  }
  const colours = coloursFor(pool.series.map(({ user }) => user), known);
  const shares = pool.series.flatMap(({ user, running_cores, fair_cores }) => [
    { label: user, values: running_cores, colour: colours.get(user), filled: pool.series.length === 1 },
    { label: pool.series.length === 1 && "fair share", values: fair_cores, colour: colours.get(user), dashed: true },
  ]);
  const used = pool.running_cores.map((held, n) => (100 * held) / (pool.cores[n] || 1));
  const percent = (n) => `${Math.round(n)}%`;
  const trend = (label, unit, values, more) =>
    html`<${Chart} label=${label} times=${pool.times} step=${pool.step} lines=${[{ label: unit, values, colour: "accent", filled: true }]} ...${more} />`;
  return html`<${Card} title="Pool ${pool.pool}" aside=${aside}>
    <${PoolTrouble} of=${pool.trouble} />${notices}
    ${!cores && pool.users.length > 0 && !pool.trouble && html`<p class="trouble">Jobs wait, but no instance has connected. <a href=${link("/pools")}>See the pools.</a></p>`}
    <div class="split">
      <${Shares} users=${pool.users} colours=${colours} />
      <${Chart} label="Cores over time (fair share dashed)" height=${250} times=${pool.times} step=${pool.step} lines=${shares} />
    </div>
    <div class="thirds">
      ${trend("Queue", "jobs, ready or held", pool.ready_jobs)} ${trend("Throughput", "jobs a second", pool.jobs_per_second)}
      ${trend("Utilisation", `of ${count(cores)} cores`, used, { show: percent, tick: percent })}
    </div>
  <//>`;
}

function Shares({ users, colours }) {
  const { everyone, user: chosen } = query();
  const most = Math.max(0.001, ...users.flatMap((user) => [user.running_cores, user.fair_cores]));
  const row = ({ user, running_cores, fair_cores, ready_cores }) => html`<tr key=${user}>
    <th scope="row"><a href=${here({ user: user === chosen ? "" : user })} title=${user} aria-current=${user === chosen && "true"}>${user}</a></th>
    <td class="wide"><${Bullet} value=${running_cores} mark=${fair_cores} of=${most} colour=${`var(--${colours.get(user) ?? "faint"})`} /></td>
    ${[running_cores, fair_cores, ready_cores].map((cores) => html`<td class="number">${count(cores)}</td>`)}
  </tr>`;
  return html`<figure>
    <figcaption><strong>Cores now</strong><span class="key"><i class="tick" />fair share</span>
      ${chosen && html`<a href=${here({ user: "" })}>Chart the busiest again</a>`}</figcaption>
    ${users.length
      ? html`<div class="scrolls tall"><table class="shares">
          <thead><tr><th>User</th><td />${["Running", "Fair", "Waiting"].map((name) => html`<th class="number">${name}</th>`)}</tr></thead>
          <tbody>${users.slice(0, everyone ? Infinity : USERS_AT_FIRST).map(row)}</tbody>
        </table></div>`
      : html`<${Empty} says="No one has work here now." />`}
    ${users.length > USERS_AT_FIRST && html`<p><a href=${here({ everyone: everyone ? "" : 1 })}>${everyone ? "Show fewer" : `Show all ${users.length} users`}</a></p>`}
  </figure>`;
}
