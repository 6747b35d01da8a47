// Like Vertex: the file holds a service account's key, and a signed assertion (RFC 7523) buys each token.
import { createSign } from "node:crypto";
import { oauthProvider } from "provider-plugin-kit/providers";

interface ServiceAccount {
  client_email: string;
  private_key: string;
  private_key_id?: string;
}

const TOKEN_URL = "https://auth.apex.example/token";

const encode = (part: object) => Buffer.from(JSON.stringify(part)).toString("base64url");

function assertionFor({ client_email, private_key, private_key_id }: ServiceAccount, now: number): string {
  const iat = Math.floor(now / 1000);
  const header = { alg: "RS256", typ: "JWT", kid: private_key_id };
  const claims = {
    iss: client_email,
    aud: TOKEN_URL,
    scope: "https://api.apex.example/all",
    iat,
    exp: iat + 3600,
  };
  const signed = `${encode(header)}.${encode(claims)}`;
  return `${signed}.${createSign("RSA-SHA256").update(signed).sign(private_key, "base64url")}`;
}

export const provider = oauthProvider<{ service_account: ServiceAccount }>({
  identifier: "apex",
  tokenUrl: TOKEN_URL,
  tokenRequest: ({ service_account }, host) => ({
    grant_type: "urn:ietf:params:oauth:grant-type:jwt-bearer",
    assertion: assertionFor(service_account, host.now()),
  }),
});
