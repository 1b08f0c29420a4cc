// Signing in: with a token, by the one-time link of `fairq up`, or by single sign-on.
import { Answer, Button, useAction } from "./actions.js";
import { link } from "./address.js";
import { askSession, session } from "./api.js";
import { sentence } from "./format.js";
import { submitted } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const RETURN = "fairq-return";

export const Brand = () => html`<a class="brand" href=${link("/")}><img src=${link("/static/icon.svg")} alt="" />fairq</a>`;

// Deals with what the browser has come with, and gives the refusal if there was one.
export async function arrive() {
  const wanted = sessionStorage.getItem(RETURN);
  sessionStorage.removeItem(RETURN);
  if (wanted && location.pathname === link("/")) history.replaceState(null, "", wanted);

  const refusal = document.cookie.match(/(?:^|; )fairq_refusal="?([^;"]*)/)?.[1];
  if (refusal) document.cookie = "fairq_refusal=; max-age=0; path=/";
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return refusal && decodeURIComponent(refusal);
  history.replaceState(null, "", location.pathname);
  return askSession("POST", { body: { code } }).then(() => null, (error) => error.message);
}

// A link that differs only after its # loads nothing by itself.
addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());

export function SignIn({ refusal }) {
  const action = useAction(async (_, body) => void (await askSession("POST", { body })));
  const { sign_on: signOn } = session;
  return html`<main class="sign-in"><form class="card" onSubmit=${submitted(action.run)}>
    <${Brand} /><h1>Sign in</h1>
    ${refusal && html`<p class="trouble" role="alert">${sentence(refusal)}</p>`}
    ${signOn && html`<a class="button primary" rel="external" href=${signOn.startsWith("/") ? link(signOn) : signOn}
      onClick=${() => sessionStorage.setItem(RETURN, location.href)}>Use single sign-on</a>`}
    <label>Your token<input name="token" type="password" required autofocus=${!signOn} autocomplete="off" /></label>
    <${Button} action=${action} class=${signOn ? undefined : "primary"}>Sign in<//><${Answer} of=${action} />
    ${!signOn && html`<p class="quiet">An admin makes one with <code>fairq user token NAME</code>.</p>`}
  </form></main>`;
}
