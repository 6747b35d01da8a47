import { MAX_DEPTH } from "../core/json.js";

const SECRET_NAME =
  /token|secret|passw|passphrase|key$|api.?key|credential|cookie|authorization|^(?:auth|access|refresh|pat)$|session|verifier|code$|signature|assertion|bearer|jwt/i;
const ABOUT_A_SECRET =
  /(?:url|uri|endpoint|type|env|expires(?:.?(?:in|at))?|expiry|(?:user|status|error|country).?code)$/i;

/** Whether a field, header or parameter with this name holds a credential, by convention. */
export const isSecretName = (name: string): boolean => SECRET_NAME.test(name) && !ABOUT_A_SECRET.test(name);

/**
 * Calls `visit` with each string in `value`, at any depth, and whether a key on the way to it has a
 * secret's name. An object that is met twice is walked once.
 */
export function eachString(value: unknown, visit: (text: string, isNamedSecret: boolean) => void): void {
  const seen = new Set<object>();
  const walk = (item: unknown, isNamed: boolean, depth: number): void => {
    if (typeof item === "string") visit(item, isNamed);
    if (typeof item !== "object" || item === null || depth > MAX_DEPTH || seen.has(item)) return;
    seen.add(item);
    for (const [key, inner] of Object.entries(item)) walk(inner, isNamed || isSecretName(key), depth + 1);
  };
  walk(value, false, 0);
}

/** Whether text looks like a token, and not like a sentence, a URL, an address or a time. */
export const isTokenLike = (text: string): boolean =>
  text.length >= 16 && /^[\w.~+/=-]+$/.test(text.slice(0, 64));

/** What stands in for a secret. No value that holds it is ever stored. */
export const REDACTED = "[REDACTED]";

export const isRedacted = (leaf: unknown): boolean => typeof leaf === "string" && leaf.includes(REDACTED);

/** Whether a key names an account or its organisation, such as `email`, `orgId` or `chatgpt_account_id`. */
export const isAccountName = (name: string): boolean =>
  /(?:^|(?<!last)[-_])(?:e-?mail|account|org|organi[sz]ation|tenant|workspace|team|project|user|login|sub|subject)(?:[-_]?(?:id|uuid|name|slug))?$/i.test(
    name.replace(/(?<=[a-z])(?=[A-Z])/g, "_"),
  );
