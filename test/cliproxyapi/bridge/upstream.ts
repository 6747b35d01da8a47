import { createHash, randomBytes } from "node:crypto";
import { text } from "node:stream/consumers";
import { serve } from "../../support/server.js";
import { answerChat, formatAt } from "./chat-formats.mjs";

const newToken = (kind) => `${kind}-${randomBytes(12).toString("hex")}`;

/** An OAuth server and a chat API on loopback. It rotates refresh tokens, and ends a grant when one is reused. */
export async function upstream({ lifetime = 3600, rotates = true } = {}) {
  const accessTokens = new Map();
  const refreshTokens = new Map();
  /** Device codes and authorization codes. */
  const codes = new Map();
  const seen = { refreshes: 0, trades: 0, reused: 0, rejected: 0, discoveries: 0, chats: [], unserved: [] };
  /** A test sets these to hold a refresh's reply, to fail the next login, or to answer some paths itself. */
  const hooks = { afterRefresh: () => {}, failsNextLogin: false, instead: {} };

  function issue(grant, scope = undefined) {
    const tokens = { access_token: newToken("at"), refresh_token: newToken("rt"), expires_in: lifetime };
    accessTokens.set(tokens.access_token, { grant, scope, expiresAt: Date.now() + lifetime * 1000 });
    refreshTokens.set(tokens.refresh_token, { grant, isSpent: false });
    return { ...tokens, account: grant.account };
  }

  async function refresh(token, scope) {
    const known = refreshTokens.get(token);
    if (known?.isSpent) {
      seen.reused++;
      known.grant.isRevoked = true;
    }
    if (!known || known.grant.isRevoked) return { error: "invalid_grant" };
    known.isSpent = rotates;
    seen.refreshes++;
    const tokens = issue(known.grant, scope);
    await hooks.afterRefresh();
    return rotates ? tokens : { ...tokens, refresh_token: undefined };
  }

  /** A key is its account's name. The reply has a refresh token only if a test has put one in `hooks`. */
  function trade(account) {
    seen.trades++;
    if (hooks.refusesTrades) return { error: "invalid_grant" };
    return { ...issue({ account }), refresh_token: hooks.tradedRefreshToken };
  }

  function redeem(form) {
    const code = form.get("device_code") ?? form.get("code");
    const login = codes.get(code);
    if (login && !login.account) return { error: "authorization_pending" };
    if (hooks.failsNextLogin) {
      hooks.failsNextLogin = false;
      return { error: "temporarily_unavailable" };
    }
    codes.delete(code);
    const proof = createHash("sha256")
      .update(form.get("code_verifier") ?? "")
      .digest("base64url");
    if (!login || (login.challenge ?? proof) !== proof) return { error: "invalid_grant" };
    return issue({ account: login.account });
  }

  function chat({ url, headers }, body, response) {
    const token = accessTokens.get(headers.authorization?.slice("Bearer ".length));
    const isValid = token && token.expiresAt > Date.now() && !token.grant.isRevoked;
    if (!isValid && !headers["x-api-key"]) {
      seen.rejected++;
      return response.writeHead(401).end('{"error":{"message":"bad token"}}');
    }
    seen.chats.push({ url, headers, body });
    answerChat(response, formatAt(url), body.stream, token?.grant.account ?? "key");
  }

  function answer({ url }, body) {
    const form = new URLSearchParams(body);
    if (url === "/token" && form.has("key")) return trade(form.get("key"));
    if (url === "/token" && form.has("refresh_token"))
      return refresh(form.get("refresh_token"), form.get("scope"));
    if (url === "/token") return redeem(form);
    if (url === "/v1/models") {
      seen.discoveries++;
      return {};
    }
    const device_code = newToken("dc");
    const user_code = randomBytes(4).toString("hex").toUpperCase();
    codes.set(device_code, { user_code });
    return { device_code, user_code, verification_uri: `${origin}/activate`, interval: 0.05 };
  }

  const origin = await serve(async (request, response) => {
    const body = await text(request);
    const chatBody = formatAt(request.url) && JSON.parse(body);
    const instead = hooks.instead[request.url];
    if (instead) {
      seen.unserved.push(request.url);
      return instead(response, chatBody);
    }
    if (chatBody) return chat(request, chatBody, response);
    const reply = await answer(request, body);
    response.writeHead(reply.error ? 400 : 200, { "content-type": "application/json" });
    response.end(JSON.stringify(reply));
  });

  const accessTokensOf = (account) =>
    [...accessTokens.values()].filter(({ grant }) => grant.account === account);
  return {
    origin,
    seen,
    hooks,
    /** The content of a credential file for a new grant. */
    newFile(account) {
      const { access_token, refresh_token } = issue({ account });
      const expired = new Date(Date.now() + lifetime * 1000).toISOString();
      return { type: "acme", account, access_token, refresh_token, expired };
    },
    /** Plays the operator, who has only the URL. Returns the redirect, if the login has one. */
    approve(url, account) {
      const query = new URL(url).searchParams;
      const device = [...codes.values()].find(({ user_code }) => user_code === query.get("user_code"));
      if (device) return void Object.assign(device, { account });
      const code = newToken("code");
      codes.set(code, { account, challenge: query.get("code_challenge") });
      return new URL(`?code=${code}&state=${query.get("state")}`, query.get("redirect_uri"));
    },
    /** Whose an access token is. */
    ownerOf: (token) => ({
      account: accessTokens.get(token)?.grant.account,
      scope: accessTokens.get(token)?.scope,
    }),
    /** Answers 503 on these paths, until the function that is returned is called. */
    outage(...paths) {
      for (const path of paths) hooks.instead[path] = (response) => response.writeHead(503).end();
      return () => {
        for (const path of paths) delete hooks.instead[path];
      };
    },
    isLive(token) {
      const known = refreshTokens.get(token);
      return known !== undefined && !known.isSpent && !known.grant.isRevoked;
    },
    /** Ends an account's access tokens early, so that its next chat gets 401. */
    expire(account) {
      for (const token of accessTokensOf(account)) token.expiresAt = 0;
    },
    revoke(account) {
      for (const { grant } of accessTokensOf(account)) grant.isRevoked = true;
    },
  };
}
