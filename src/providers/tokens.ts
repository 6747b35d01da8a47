import { fromBase64, sha256, toHex } from "../core/bytes.js";
import { anyText, checked, newCursor, optional, report } from "../core/checks.js";
import { withDeadline } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import { parseJson } from "../core/json.js";
import { defined } from "../core/json-values.js";
import { failureCode } from "../core/network.js";
import { readTime, toDate, toIso } from "../core/time.js";
import { safeFileName } from "../credential/file-names.js";
import type { AuthData, AuthProvider } from "../plugin/auth-types.js";
import { authError, providerId } from "../plugin/define.js";
import type { HostContext } from "../plugin/host-context.js";
import { describeFailure, grantedBy, post, secondsIn, transientFailure } from "./endpoint.js";
import { field, isOfType, labelIn } from "./files.js";
import { leadOf, type OAuthOptions, type TokenReply } from "./options.js";

/** The storage of the OAuth providers. Times are RFC 3339 text. */
export interface OAuthStorage {
  readonly access_token: string;
  readonly refresh_token?: string;
  readonly id_token?: string;
  /** When the access token expires. */
  readonly expired?: string;
  readonly last_refresh?: string;
  /** What `identify` returned. */
  readonly account?: string;
  readonly label?: string;
}

const DEFAULT_LIFETIME_MS = 3_600_000;
const IDENTIFY_MS = 10_000;
const EXPIRY_KEYS = ["expired", "expires_at", "expire", "expiry", "expiry_date", "expires"];
const DEAD_GRANT =
  /^(?:invalid_grant|(?:bad|invalid|expired|revoked)_refresh_token|refresh_token_(?:reused|expired|revoked|invalid(?:ated)?|not_found))$/;

/** The `exp` of a token that is a JWT. It is read only to plan a refresh, so no signature is checked. */
function expiryInside(token: string): number | undefined {
  const payload = token.split(".", 3)[1]?.replaceAll("-", "+").replaceAll("_", "/") ?? "";
  const json = fromBase64(payload.padEnd(Math.ceil(payload.length / 4) * 4, "="));
  return typeof json === "string" && json[0] === "{"
    ? readTime(Object(parseJson(json, 65_536, newCursor())).exp) || undefined
    : undefined;
}

function timesFor(
  options: OAuthOptions,
  expiresAt: number | undefined,
  issuedAt: number | undefined,
  canRefresh: boolean,
) {
  if (expiresAt === undefined) return {};
  const lifetime =
    issuedAt !== undefined && issuedAt < expiresAt ? expiresAt - issuedAt : Number.POSITIVE_INFINITY;
  // With no refresh token there is nothing to try early: the credential ends when the token does.
  return {
    expiresAt: toDate(expiresAt),
    nextRefreshAfter: toDate(expiresAt - (canRefresh ? Math.min(leadOf(options), lifetime / 2) : 0)),
  };
}

/** A time as RFC 3339 text: as it was written, if it already is. */
const asText = (written: unknown, ms: number | undefined) =>
  ms === undefined
    ? undefined
    : typeof written === "string" && /^[2-9]\S{9}T\S{8,}Z$/.test(written)
      ? written
      : toIso(ms);

/** What to store for a token reply. */
function fromReply(options: OAuthOptions, tokens: TokenReply, now: number, hadRefreshToken: boolean) {
  const token = (value: unknown) => (typeof value === "string" && value.trim() !== "" ? value : undefined);
  const canRefresh = hadRefreshToken || !!token(tokens.refresh_token);
  const stated = [
    now + (secondsIn(tokens.expires_in) ?? 0),
    readTime(tokens.expires_at),
    expiryInside(tokens.access_token),
  ];
  const expiresAt =
    stated.find((time) => time !== undefined && time > now) ??
    (canRefresh ? now + DEFAULT_LIFETIME_MS : undefined);
  const storage: OAuthStorage = defined({
    access_token: tokens.access_token,
    refresh_token: token(tokens.refresh_token),
    id_token: token(tokens.id_token),
    expired: expiresAt === undefined ? undefined : toIso(expiresAt),
    last_refresh: toIso(now),
  });
  return { storage, ...timesFor(options, expiresAt, now, canRefresh) };
}

/** The credential for a finished login. The grant is already redeemed, so nothing here may fail. */
export async function loginRecord(
  options: OAuthOptions,
  tokens: TokenReply,
  host: HostContext,
): Promise<AuthData<OAuthStorage>> {
  const record = fromReply(options, tokens, host.now(), false);
  const provider = providerId(options.identifier);
  try {
    const identity =
      options.identify &&
      (await withDeadline("identify", IDENTIFY_MS, () => options.identify?.(tokens, host)));
    const account = identity?.account?.toString().trim();
    if (account) {
      const label = typeof identity?.label === "string" ? identity.label : undefined;
      // The hash keeps apart two accounts whose names differ only in what a file name cannot hold.
      const fileName = safeFileName(
        `${provider}-${account.slice(0, 80)}-${toHex(await sha256(account)).slice(0, 12)}`,
      );
      return {
        ...record,
        storage: defined({ ...record.storage, account, label }),
        account,
        fileName,
        label: label ?? account,
      };
    }
  } catch (error) {
    host.log.warn(`identify failed, so this login gets a new file: ${failureCode(error)}`);
  }
  return record;
}

/** The half of an OAuth provider that does not depend on how the login went. */
export function tokenMethods(
  options: OAuthOptions,
): Required<Pick<AuthProvider<OAuthStorage>, "identifier" | "parse" | "refresh">> {
  return {
    identifier: options.identifier,

    parse(request) {
      if (!isOfType(request, options.identifier)) return { handled: false };
      const auth = checked("invalid-credential", "credential file", (at) => {
        const token = (name: string) =>
          optional(anyText, field(request, name), at, name)?.trim() || undefined;
        const [access_token = "", refresh_token, id_token] = [
          "access_token",
          "refresh_token",
          "id_token",
        ].map(token);
        if (!access_token && !refresh_token)
          report(at, "access_token", "missing-field", "is missing, and so is refresh_token");
        let key: string | undefined;
        let stated: number | undefined;
        for (key of EXPIRY_KEYS) {
          stated = readTime(field(request, key));
          if (stated !== undefined) break;
        }
        stated ??= expiryInside(access_token);
        if (Number.isNaN(stated))
          report(at, key, "invalid-time", "is not a time; write it as 2030-01-01T00:00:00Z, or as Unix time");
        if (at.issues.length > 0) return undefined;

        const issuedAt = readTime(field(request, "last_refresh")) || undefined;
        const expiresAt = access_token ? stated : 0;
        // A token of unknown age is refreshed now, rather than trusted for ever.
        const unknown = refresh_token
          ? { nextRefreshAfter: new Date(issuedAt === undefined ? 0 : issuedAt + DEFAULT_LIFETIME_MS / 2) }
          : {};
        const expired = asText(request.json.expired, stated);
        const last_refresh = asText(request.json.last_refresh, issuedAt);
        const account = typeof request.json.account === "string" ? request.json.account : undefined;
        const times =
          expiresAt === undefined ? unknown : timesFor(options, expiresAt, issuedAt, !!refresh_token);
        return {
          storage: defined({ access_token, refresh_token, id_token, expired, last_refresh, account }),
          account,
          label: labelIn(request),
          ...times,
        };
      });
      return { handled: true, auth };
    },

    // RFC 6749, section 6.
    async refresh({ storage }, host) {
      const { refresh_token } = storage;
      if (!refresh_token) {
        if ((readTime(storage.expired) ?? Number.NaN) <= host.now())
          throw authError("revoked", "The token has expired, and there is no refresh token; log in again");
        throw new PluginKitError("unsupported", "This credential has no refresh token");
      }
      const reply = await post(
        options,
        options.tokenUrl,
        { grant_type: "refresh_token", refresh_token },
        host,
      );
      const tokens = grantedBy(reply);
      if (tokens) return fromReply(options, tokens, host.now(), true);
      throw DEAD_GRANT.test(reply.error ?? "")
        ? authError("revoked", describeFailure(reply))
        : transientFailure(reply);
    },
  };
}
