// The audit log.
import { Action, sends } from "./actions.js";
import { here, link, query } from "./address.js";
import { withQuery } from "./api.js";
import { moment, withLocalTimes } from "./format.js";
import { Loaded, useData } from "./loading.js";
import { Card, Empty, Heading, PAGE_SIZE, Search, State, Table, Tabs } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const FIELDS = "id,created_at,user,status,batch_id,summary,message";

function what({ id, summary: told, batch_id, status, message }) {
  const summary = withLocalTimes(told);
  return html`${batch_id ? html`<a href=${link(`/batches/${batch_id}`)}>${summary}</a>` : summary}
    ${status === "Pending" && html` <${Action} label="Cancel" about=${summary} act=${sends("POST", `/requests/${id}/cancel`)} />`}
    ${["Failed", "Cancelled"].includes(status) && html`<div class="quiet">${message}</div>`}`;
}

export function Requests() {
  const { status, user, words, cursor } = query();
  const columns = [
    ["What was asked", what, "wide wraps"],
    ["Status", (r) => html`<${State} of=${r.status} />`],
    ["By", (r) => r.user, "name"],
    ["When", (r) => moment(r.created_at)],
    ["Request", (r) => html`<code title=${r.id}>${r.id.slice(0, 8)}</code>`],
  ];
  const table = (page) => page.requests.length
    ? html`<${Table} columns=${columns} rows=${page.requests} keyOf=${(r) => r.id} /><nav class="pager" aria-label="Pages"><span />
        ${cursor && html`<a class="button" href=${here({})}>Newest</a>`}
        ${page.next_cursor && html`<a class="button" href=${here({ cursor: page.next_cursor })}>Older</a>`}</nav>`
    : html`<${Empty} says="No requests match.">Every change that anyone asks for is listed here. <a href=${link("/requests")}>Show all.</a><//>`;
  return html`<${Heading} title="Requests" /><${Card}>
    <div class="row apart"><${Tabs} name="status" choices=${[["", "All"], ["Pending", "Pending"], ["Failed", "Failed"]]} /><${Search} fields=${[["words", "What was asked"], ["user", "User"]]} /></div>
    <${Loaded} from=${useData(withQuery("/requests", { status, user, words, cursor, any_case: !!user, fields: FIELDS, limit: PAGE_SIZE }))} what="the requests">${table}<//>
  <//>`;
}
