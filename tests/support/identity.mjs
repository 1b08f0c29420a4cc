// oidc-provider, a certified OpenID provider, on a free port of loopback. A POST to /control sets
// `people` (claims by subject), the `lies` that its ID tokens tell, whether they are `forged`, and
// whether it `refusesUserinfo`.
import { generateKeyPairSync, sign } from "node:crypto";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";

const { default: Provider } = await import(process.argv[2]);
const [own, other] = [0, 1].map(() => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey);
const control = { people: {}, lies: {}, forged: false };
const server = createServer().listen(0, "127.0.0.1");
await new Promise((done) => server.once("listening", done));

// On another site than fairq, as real ones are.
const issuer = `http://localhost:${server.address().port}`;
const redirect_uris = ["http://127.0.0.1/sso/callback"];
const provider = new Provider(issuer, {
  clients: [
    { client_id: "fairq", client_secret: "s3:cr+t%", redirect_uris },
    { client_id: "public", token_endpoint_auth_method: "none", redirect_uris },
  ],
  jwks: { keys: [own.export({ format: "jwk" })] },
  claims: { profile: ["preferred_username", "groups"], email: ["email", "email_verified"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...control.people[sub] }) }),
});
provider.Client.prototype.redirectUriAllowed = (uri) => redirect_uris.includes(uri.replace(/:\d+/, ""));

provider.use(async (context, next) => {
  if (context.path === "/control") return (context.body = Object.assign(control, await json(context.req)));
  if (context.path.startsWith("/interaction/")) return signIn(context);
  if (context.path === "/me" && control.refusesUserinfo) return (context.status = 401);
  await next();
  if (context.body?.id_token) context.body.id_token = tampered(context.body.id_token);
});

async function signIn(context) {
  if (context.method === "GET") return (context.body = '<form method="post"><input name="sub"></form>');
  const accountId = new URLSearchParams(await text(context.req)).get("sub");
  const { params } = await provider.interactionDetails(context.req, context.res);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

function tampered(token) {
  const [header, claims] = token.split(".");
  const told = { ...JSON.parse(Buffer.from(claims, "base64url")), ...control.lies };
  const signed = `${header}.${Buffer.from(JSON.stringify(told)).toString("base64url")}`;
  return `${signed}.${sign("sha256", Buffer.from(signed), control.forged ? other : own).toString("base64url")}`;
}

server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
