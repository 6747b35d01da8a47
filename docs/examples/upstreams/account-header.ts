// Like Codex: the id_token names the account, and requests carry it in a header.
import { authorizationCodeProvider, type OAuthOptions } from "provider-plugin-kit/providers";

export const client: OAuthOptions = {
  identifier: "coder",
  clientId: "your-client-id",
  tokenUrl: "https://auth.coder.example/token",
  scopes: ["openid", "email", "offline_access"],
  claims: (fileName) => fileName === "auth.json",
  params({ step }) {
    if (step === "authorize") return { prompt: "login", id_token_add_organizations: "true" };
    return step === "refresh" ? { scope: "openid email" } : {};
  },
  afterTokens({ claims }) {
    const { account_id } = Object(claims["https://api.coder.example/auth"]);
    // One person can have several accounts, and one account several people.
    return account_id && { account_id, email: claims.email, account: `${claims.email} ${account_id}` };
  },
  authorize: ({ storage }) => ({
    headers: { authorization: `Bearer ${storage.access_token}`, "x-account-id": storage.account_id ?? "" },
  }),
};

export const provider = authorizationCodeProvider({
  ...client,
  authorizationUrl: "https://auth.coder.example/authorize",
  redirectUrl: "http://localhost:1455/auth/callback",
});
