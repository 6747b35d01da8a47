import { createHash } from "node:crypto";

export const jwt = (claims) => `e30.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.sig`;

export const refusal = (error, status = 400) => Response.json({ error }, { status });

const challengeOf = (verifier = "") => createHash("sha256").update(verifier).digest("base64url");

/**
 * A strict OAuth server and its API, as a host's `transport`. Codes and refresh tokens work once, and only the
 * newest access token is accepted. A dialect's `check` may answer a request first, and its `reply` changes tokens.
 */
export function oauthServer({ isJson = false, check = () => {}, reply = (tokens) => tokens } = {}) {
  const server = {
    issued: 0,
    requests: [],
    approval: undefined,
    refreshToken: undefined,
    accessToken: undefined,
  };

  server.issue = (call) => {
    const n = ++server.issued;
    const tokens = reply({ access_token: `at-${n}`, refresh_token: `rt-${n}`, expires_in: 3600 }, call);
    server.accessToken = tokens.access_token ?? tokens.token;
    server.refreshToken = tokens.refresh_token ?? server.refreshToken;
    return Response.json(tokens);
  };

  /** Approves an authorization URL as a browser would, and gives the redirect's parameters. */
  server.approve = (url) => {
    server.approval = Object.fromEntries(new URL(url).searchParams);
    return { code: "the-code", state: server.approval.state };
  };

  function answerToken(call) {
    const { fields, headers } = call;
    if (headers["content-type"].includes("json") !== isJson) return refusal("invalid_request", 415);
    if (fields.grant_type === "refresh_token")
      return fields.refresh_token === server.refreshToken ? server.issue(call) : refusal("invalid_grant");
    const { approval } = server;
    server.approval = undefined;
    const isProved =
      !approval?.code_challenge || approval.code_challenge === challengeOf(fields.code_verifier);
    const isKnown = fields.device_code === "the-device" || fields.code === "the-code";
    const isValid = approval && isKnown && isProved && approval.redirect_uri === fields.redirect_uri;
    return isValid ? server.issue(call) : refusal("invalid_grant");
  }

  server.transport = async (request) => {
    const text = await request.text();
    const url = new URL(request.url);
    const fields = text[0] === "{" ? JSON.parse(text) : Object.fromEntries(new URLSearchParams(text));
    const call = {
      url,
      path: url.pathname,
      method: request.method,
      headers: Object.fromEntries(request.headers),
      fields,
    };
    server.requests.push(call);
    const answered = check(call, server);
    if (answered) return answered;
    if (call.path.endsWith("/token")) return answerToken(call);
    if (call.path.endsWith("/device")) {
      server.approval = fields;
      return Response.json({ device_code: "the-device", user_code: "AB-CD", verification_uri: url.href });
    }
    const isAuthorized = call.headers.authorization === `Bearer ${server.accessToken}`;
    return isAuthorized
      ? Response.json({ served: url.href, email: "a@acme.test", project: "p-1" })
      : refusal("unauthorized", 401);
  };
  return server;
}
