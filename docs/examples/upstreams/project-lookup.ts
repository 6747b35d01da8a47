// Like Gemini and Antigravity: a client secret, and later calls that name the account and its project.
// The project goes into the body of each request.
import { authorizationCodeProvider } from "provider-plugin-kit/providers";

export const provider = authorizationCodeProvider({
  identifier: "twin",
  clientId: "your-client-id",
  clientSecret: "your-client-secret",
  authorizationUrl: "https://auth.twin.example/authorize",
  tokenUrl: "https://auth.twin.example/token",
  claims: (fileName) => fileName === "oauth_creds.json",
  // Without the prompt, only an account's first consent gives a refresh token.
  params: ({ step }) => (step === "authorize" ? { access_type: "offline", prompt: "consent" } : {}),
  async afterTokens({ storage }, host) {
    // If a look-up fails, the next refresh tries again.
    if (storage.project_id) return undefined;
    async function get(path: string) {
      const headers = { authorization: `Bearer ${storage.access_token}` };
      const reply = await host.fetch(`https://api.twin.example${path}`, { headers, redirect: "manual" });
      return Object(reply.ok && (await reply.json()));
    }
    const [{ email }, { project }] = await Promise.all([get("/userinfo"), get("/project")]);
    return { email, project_id: project, account: email };
  },
  async prepare(request, { storage }) {
    if (!request.body) return request;
    const body = JSON.stringify({ ...Object(await request.json()), project: storage.project_id });
    return new Request(request, { body });
  },
});
