import { acmeFile, PLUGINS, rotatingUpstream, setUp } from "../../support/hosts.js";

export const API = "https://api.acme.test/v1";
export const reply = (status, headers = {}) => new Response(`reply ${status}`, { status, headers });
export const errorReply = (status, error, headers = {}) => Response.json({ error }, { status, headers });
export const eventStream = (body) => new Response(body, { headers: { "content-type": "text/event-stream" } });

const NAMES = "abcdefghi";

/** A pool over accounts a, b and c, whose tokens start at 100, 200 and 300. `api.answer` may replace a reply. */
export async function withPool({
  size = 3,
  files = {},
  pool: poolOptions = {},
  provider = {},
  ...options
} = {}) {
  const upstream = rotatingUpstream();
  const api = {
    requests: [],
    answer: () => undefined,
    /** Makes the accounts that `replies` names give those replies. */
    refuse(replies) {
      api.answer = (seen) => replies[seen.account]?.(seen);
    },
    /** The accounts that were asked since the last call. */
    takeAsked: () =>
      api.requests
        .splice(0)
        .map(({ account }) => account)
        .join(""),
  };
  async function transport(request, via) {
    if (new URL(request.url).host === "acme.test") return upstream.transport(request);
    const token = request.headers.get("authorization")?.slice("Bearer ".length);
    const seen = {
      token,
      account: NAMES[token[3] - 1],
      url: request.url,
      via,
      request,
      body: await request.text(),
    };
    api.requests.push(seen);
    return api.answer(seen) ?? new Response(seen.account);
  }
  const accounts = [...NAMES.slice(0, size)].map((name, index) => [
    `${name}.json`,
    acmeFile(files[name], 100 * (index + 1)),
  ]);
  const plugins = [{ ...PLUGINS.deviceCodeProvider(upstream).plugins[0], ...provider }];
  const world = await setUp({ files: Object.fromEntries(accounts), plugins, transport, ...options });
  const pool = world.host.pool({ provider: "acme", baseUrl: API, ...poolOptions });
  const post = (body, init = {}, path = "/chat") =>
    pool.fetch(API + path, { method: "POST", body: JSON.stringify(body), ...init });
  const chat = (model = "m", init = {}) => post({ model }, init);
  /** The accounts that serve the next `count` requests. */
  async function served(count, model) {
    let accounts = "";
    for (let n = 0; n < count; n++) accounts += await (await chat(model)).text();
    return accounts;
  }
  const restsOf = (name) => pool.list().find(({ id }) => id === `${name}.json`).rests;
  return { ...world, upstream, api, pool, post, chat, served, restsOf };
}

export const FILL_FIRST = { pool: { strategy: "fill-first" } };
