// The tokens of a user or a pool, and signing a terminal in.
import { Action, Ask, sends } from "./actions.js";
import { query } from "./address.js";
import { session } from "./api.js";
import { field } from "./fields.js";
import { moment } from "./format.js";
import { Loaded, useData } from "./loading.js";
import { Card, Empty, Heading, Table } from "./parts.js";
import { pathOf } from "./settings.js";
import { html, useState } from "./vendor/htm-preact.js";

const LABEL = field("label", "What it is for");
const EXPIRY = field("expires_in", "Expires after", "text", { hint: "Such as 12h or 90d. Empty is as late as you may." });

export function Tokens() {
  const { pool, user = session.user } = query();
  const [kind, name] = pool ? ["pool", pool] : ["user", user];
  const path = `${pathOf(kind, name)}/tokens`;
  const make = async (send, wish) => {
    const { token, expires_at } = await send("POST", path, wish);
    return html`<p>It is shown only now.${expires_at && ` It expires on ${moment(expires_at)}.`}</p>
      <input class="token" readonly aria-label="The new token" value=${token} onFocus=${(event) => event.target.select()} />`;
  };
  const columns = [
    ["Id", (token) => html`<code>${token.id}</code>`],
    ["For", (token) => token.label, "wide wraps"],
    ["Made", (token) => moment(token.created_at)],
    ["Expires", (token) => moment(token.expires_at) ?? "never"],
    ["Actions", ({ id }) => html`<${Ask} label="Revoke" about=${id} kind="danger" title="Revoke the token ${id}?"
      act=${sends("DELETE", `${path}/${id}`)}>Whatever has signed in with it is cut off at once, a browser too.<//>`],
  ];
  return html`<${Heading} title=${kind === "user" && name === session.user ? "Your tokens" : `Tokens of the ${kind} ${name}`}>
      <${Ask} label="New token" title="A new token for ${name}" verb="Make it" fields=${pool ? [LABEL] : [LABEL, EXPIRY]} act=${make} />
    <//>
    <${Card}><${Loaded} from=${useData(path)} what="the tokens">
      ${({ tokens }) => (tokens.length ? html`<${Table} columns=${columns} rows=${tokens} keyOf=${(token) => token.id} />` : html`<${Empty} says="None is in force." />`)}
    <//><//>`;
}

// `fairq login --sso` has made up a token, and sends people here with its digest, and with the
// fingerprint of the certificate that it was shown.
export function Terminal() {
  const [digest, fingerprint] = [location.hash.slice(1, 65), location.hash.slice(65)];
  const [confirmed, setConfirmed] = useState();
  const confirm = async (send) => {
    await send("POST", `${pathOf("user", session.user)}/tokens`, { digest, fingerprint, label: "a terminal, by sign-on" });
    setConfirmed(digest);
  };
  return html`<${Heading} title="Sign a terminal in" /><${Card}>
    ${!/^[0-9a-f]{64}$/.test(digest)
      ? html`<p class="trouble">This link is not whole. Copy all of it from your terminal.</p>`
      : confirmed === digest
        ? html`<p role="status">That terminal is now signed in as ${session.user}. You can close this page.</p>`
        : html`<p>A terminal asks to act as <strong>${session.user}</strong>, with the code <strong><code>${digest.slice(0, 12)}</code></strong>.</p>
          <p>Confirm only if you have just run <code>fairq login --sso</code> yourself, and it shows that code. If someone sent you this link, close the page.</p>
          <${Action} key=${digest} label="Confirm" kind="primary" act=${confirm} />`}
  <//>`;
}
