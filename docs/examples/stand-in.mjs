// A stand-in for an upstream's login server and chat API. As a host's `transport`, it needs no network.
let polls = 0;

/** Tokens hold their own expiry, so that they still work after a restart. */
const newTokens = () => ({
  access_token: `access-${Date.now() + 3_600_000}-${crypto.randomUUID()}`,
  refresh_token: `refresh-${crypto.randomUUID()}`,
  expires_in: 3600,
  email: "team@acme.example",
});

export async function standIn(request) {
  const { pathname } = new URL(request.url);
  if (pathname === "/device") {
    const verification_uri = "https://auth.acme.example/activate";
    return Response.json({
      device_code: "device-secret",
      user_code: "WDJB-MJHT",
      verification_uri,
      interval: 0.2,
    });
  }
  if (pathname === "/token") {
    // The operator approves each login on its third poll.
    const isPending = (await request.text()).includes("device_code") && ++polls % 3 !== 0;
    return isPending
      ? Response.json({ error: "authorization_pending" }, { status: 400 })
      : Response.json(newTokens());
  }
  const [, expiresAt] = /^Bearer access-(\d+)/.exec(request.headers.get("authorization")) ?? [];
  if (!(Number(expiresAt) > Date.now())) return Response.json({ error: "invalid_token" }, { status: 401 });
  const { model } = await request.json();
  return Response.json({
    model,
    choices: [{ message: { role: "assistant", content: `Hello from ${model}` } }],
  });
}
