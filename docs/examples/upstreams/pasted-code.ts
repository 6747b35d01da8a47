// Like Claude: JSON token requests that repeat the state. The operator pastes `code#state`, from the
// only page that the client may redirect to. Requests need one beta value, beside the caller's.
import { authorizationCodeProvider } from "provider-plugin-kit/providers";

export const provider = authorizationCodeProvider<{ account_uuid?: string; organization_uuid?: string }>({
  identifier: "quill",
  clientId: "your-client-id",
  authorizationUrl: "https://auth.quill.example/authorize",
  redirectUrl: "https://console.quill.example/show-code",
  tokenUrl: "https://auth.quill.example/token",
  bodyFormat: "json",
  params({ step, state }) {
    if (step === "authorize") return { code: "true" };
    return step === "login" ? { state } : {};
  },
  authorize: ({ storage }) => ({
    headers: { authorization: `Bearer ${storage.access_token}`, "anthropic-beta": "your-oauth-beta" },
  }),
  afterTokens({ tokens }) {
    const { uuid: account_uuid, email_address: email } = Object(tokens.account);
    const { uuid: organization_uuid } = Object(tokens.organization);
    if (!account_uuid) return undefined;
    return { email, account_uuid, organization_uuid, account: `${account_uuid} ${organization_uuid}` };
  },
});
