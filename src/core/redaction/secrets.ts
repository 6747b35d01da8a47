import { MAX_DEPTH } from "../json.js";

// These rules are guesses. They may hide text in a log or an error, and must never decide what is stored.

const SECRET_NAME =
  /token|secret|passw|passphrase|key$|api.?key|credential|cookie|authorization|(?:^|[-_])(?:auth|access|refresh|pat|pin|pw|pwd|pass)$|session|verifier|code$|signature|assertion|bearer|jwt/i;
const ABOUT_A_SECRET =
  /(?:url|uri|endpoint|type|env|expires(?:.?(?:in|at))?|expiry|(?:user|status|error|country).?code)$/i;

/** Whether a field, header or parameter with this name holds a credential, by convention. */
export const isSecretName = (name: string): boolean => SECRET_NAME.test(name) && !ABOUT_A_SECRET.test(name);

/** Whether a key names an account or its organisation, such as `email`, `orgId` or `chatgpt_account_id`. */
export const isAccountName = (name: string): boolean =>
  /(?:^|(?<!last)[-_])(?:e-?mail|account|org|organi[sz]ation|tenant|workspace|team|project|user|login|sub|subject)(?:[-_]?(?:id|uuid|name|slug))?$/i.test(
    name.replace(/(?<=[a-z])(?=[A-Z])/g, "_"),
  );

/** Whether text looks like a token, and not like a sentence, a URL, an address or a time. */
export const isTokenLike = (text: string): boolean =>
  text.length >= 16 && /^[\w.~+/=-]+$/.test(text.slice(0, 64));

/**
 * Calls `visit` with each string in `value`, at any depth, with whether any key on the way to it has a
 * secret's name, and with the nearest key. An object that is met twice is walked once.
 */
export function eachString(
  value: unknown,
  visit: (text: string, isNamedSecret: boolean, key: string) => void,
): void {
  const seen = new Set<object>();
  const walk = (item: unknown, isNamed: boolean, key: string, depth: number): void => {
    if (typeof item === "string") visit(item, isNamed, key);
    if (typeof item !== "object" || item === null || depth > MAX_DEPTH || seen.has(item)) return;
    seen.add(item);
    if (Array.isArray(item)) for (const inner of item) walk(inner, isNamed, key, depth + 1);
    else {
      for (const [name, inner] of Object.entries(item)) {
        walk(inner, isNamed || isSecretName(name), name, depth + 1);
      }
    }
  };
  walk(value, false, "", 0);
}

/** What stands in for a secret. No value that holds it is ever stored. */
export const REDACTED = "[REDACTED]";

export const isRedacted = (leaf: unknown): boolean => typeof leaf === "string" && leaf.includes(REDACTED);

/** Hides a proxy's user name and password, however they are spelled. */
export const redactProxy = (url: string): string =>
  url.replace(/^([a-z\d+.-]+:\/\/)?.*@/is, `$1${REDACTED}@`).replace(/[?#].*/s, "");

/** A name and its value, as JSON, YAML, a query or a header writes them. */
export const PAIR =
  /([\w.-]{1,48})\\?["']?\s{0,4}[:=]\s{0,4}\\?["']?(?:Bearer |Basic )?([^\s"'&,;?{}[\]]+)/gi;

/** One word, several joined by underscores, or a small number. */
export const PLAIN_WORDS = /^[A-Za-z][a-z]*(?:_[a-z]+)*\.?$|^\d{1,4}$/;
const ERROR_NAME = /^(?:E[A-Z]{3,14}|[A-Z]+(?:_[A-Z]+)+|(?:[A-Z][a-z]{2,})+)$/;

/** Whether text is spelled as an error code is. Those are what a reader of the log needs most. */
export const isErrorCode = (text: string): boolean =>
  text.length <= 48 && (PLAIN_WORDS.test(text) || ERROR_NAME.test(text));

/** Whether a named value is a secret. `code` is both an OAuth secret and the usual name of an error. */
export const isSecretPair = (name: string, value: string): boolean =>
  isSecretName(name) && !(/code$/i.test(name) && isErrorCode(value));
