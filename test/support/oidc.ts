import Provider from "oidc-provider";
import { serve } from "./server.js";

export const REDIRECT = "http://127.0.0.1:9/callback";

/** A real authorization server on loopback, which rotates refresh tokens and ends a grant when one is reused. */
export async function authorizationServer() {
  const origin = await serve((request, response) => provider.callback()(request, response));
  const grant_types = ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"];
  const provider = new Provider(origin, {
    clients: [
      { client_id: "gateway", token_endpoint_auth_method: "none", grant_types, redirect_uris: [REDIRECT] },
    ],
    features: { deviceFlow: { enabled: true }, revocation: { enabled: true } },
    rotateRefreshToken: true,
    clockTolerance: 0,
    cookies: { keys: ["test"] },
    ttl: {
      AccessToken: 3600,
      DeviceCode: 600,
      Grant: 3600,
      IdToken: 3600,
      Interaction: 600,
      RefreshToken: 3600,
      Session: 3600,
    },
  });
  return origin;
}

/** Plays the operator: follows redirects and submits each form. Returns the redirect to the gateway, if there is one. */
export async function browse(start, { account = "first", deny = false } = {}) {
  const cookies = new Map();
  let [url, body] = [start, undefined];
  while (!url.startsWith(REDIRECT)) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, redirect: "manual" });
    for (const [pair] of response.headers.getSetCookie().map((cookie) => cookie.split(";")))
      cookies.set(pair.split("=")[0], pair);
    const page = await response.text();
    const location = response.headers.get("location");
    const action = /<form[^>]* action="([^"]+)"/.exec(page)?.[1];
    if (!location && (!action || body?.has("abort"))) return undefined;
    url = new URL(location ?? action, url).href;
    const hidden = [...page.matchAll(/<input type="hidden" name="(\w+)" value="([^"]*)"/g)].map(
      ([, name, value]) => [name, value],
    );
    body = location ? undefined : new URLSearchParams([...hidden, ["login", account], ["password", "any"]]);
    if (deny && body?.has("confirm")) body.set("abort", "yes");
    else if (deny && body?.has("prompt")) [url, body] = [`${url}/abort`, undefined];
  }
  return url;
}
