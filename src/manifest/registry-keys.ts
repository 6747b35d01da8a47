import { isAccountName, isTokenLike } from "../core/redaction/secrets.js";
import { decodeDelimiters } from "./redact-url.js";

/** Shorter text turns up in a manifest by chance. */
export const MIN_KEY_LENGTH = 6;

/** This is well past `poolConfig.sessions[0].cookies.id`. */
const MAX_FIELD_DEPTH = 8;

/** A name's last word says what it holds: `apiKey` holds a key, and `apiKeyHeader` a setting. */
const SECRET_WORD =
  /(?:key|secret|token|pass(?:wd|word|phrase)|credential|cookie|session(?:id)?|authorization|signature|(?:^|-)(?:auth|bearer|jwt|pass|pat|pwd|sig))s?$/i;
/** Of those names, these are a setting's as often: a `key` may be a sort key, and `tokens` are counted. */
const AMBIGUOUS = /(?<!-|(?:api|access|secret|private).?)keys?$|(?:tokens|session|signature|^auth)$/i;
/** And these hold what a person may have chosen, which can be any text but a placeholder. */
const PASSWORD = /(?:pass(?:wd|word|phrase)|secret|^api.?key)$/i;

/** Such as `<your key>` or `${KEY}`. */
const PLACEHOLDER = /^[<[{$].*[>\]}]$/;
/** A plain word, or one repeated character: `anonymous` or `0000000000`. */
const STAND_IN = /^(?:[A-Za-z][a-z]{0,11}|(.)\1*)$/;
/** A small number, perhaps with a unit, or a currency's sign and a decimal: `1.5e-7`, `3/1M` or `€0.50/1M-tokens`. */
const AMOUNT = /^\p{Sc}\d+\.\d|^\p{Sc}?\d{0,7}(?:\.\d+)?(?:[eE]-\d+)?(?:\/\w{1,7})?$/u;
/** These stand before a key in a header's value, and are rightly repeated in `authPrefix` or `authHeader`. */
const SCHEME = /^(?:bearer|(?:x-)?api-?key)$/i;
/** A URL, a path or a host name. */
const LOCATION = /^(?:https?:\/\/|\/[a-z/_-]*$|[a-z\d.-]*\.[a-z]+$)/;
/** A parameter's name and value, or the password before a host. */
const URL_SECRET = /[?&#;/]([\w.-]+)=([^?&#;\s]+)|\/\/[^/:@]*:([^/@]+)@/g;

/** Whether any word of a name is a secret's, as in `clientSecretDefault` but not in `tokenizer`. */
const mentionsSecret = (name: string): boolean =>
  name.split(/[\W_\d]|(?<=[a-z])(?=[A-Z])/).some((word) => SECRET_WORD.test(word));

/** Whether public text would not repeat a word by chance. */
const isDistinctive = (word: string): boolean =>
  word.length >= MIN_KEY_LENGTH &&
  ![PLACEHOLDER, STAND_IN, AMOUNT, SCHEME, LOCATION].some((ordinary) => ordinary.test(word));

/** Whether text holds a long unbroken run with a digit in it, as generated keys do and settings do not. */
function looksGenerated(text: string): boolean {
  const runs = text.length >= 16 ? text.match(/[A-Za-z\d]{12,}/g) : null;
  return runs?.some((run) => /\d/.test(run)) ?? false;
}

/** Whether its name says that text is a key. An ambiguous name says so of long text with digits or capitals. */
function isNamedKey(name: string, text: string): boolean {
  if (!SECRET_WORD.test(name)) return false;
  return !AMBIGUOUS.test(name) || (isTokenLike(text) && /\d|[A-Z][a-z]?[A-Z][a-z]/.test(text));
}

/** Whether text is a password. It may be too plain to search for, and still must not be published. */
export const isPassword = (name: string, text: string): boolean =>
  PASSWORD.test(name) && text !== "" && !PLACEHOLDER.test(text);

/** A local server's key is often just the provider's name, as a model's `key` is its id, and then no secret. */
export const isPartOfName = (key: string, { id, alias }: Record<string, unknown>): boolean =>
  [id, alias].some((name) => typeof name === "string" && name.includes(key));

/** The passwords in one or more URLs, and the parameters not in `publicParams` that are named or look like a key. */
export function keysInUrls(urls: unknown, publicParams: ReadonlySet<string>): string[] {
  if (Array.isArray(urls)) return urls.flatMap((url) => keysInUrls(url, publicParams));
  const keys: string[] = [];
  if (typeof urls !== "string" || !/[=@%]/.test(urls)) return keys;
  for (const [, name = "", value = "", password] of decodeDelimiters(urls).matchAll(URL_SECRET)) {
    if (password !== undefined) keys.push(password);
    else if (publicParams.has(name)) continue;
    else if (mentionsSecret(name) || (looksGenerated(value) && !isAccountName(name))) keys.push(value);
  }
  return keys.filter(isDistinctive);
}

/**
 * Adds the keys in one field of a registry to `keys`. A word is a key if its own name says so. One that only
 * looks generated may be an id, so it must also lie under a name that `isPrivate`, or that mentions a secret.
 */
export function addKeysInField(
  keys: string[],
  source: Record<string, unknown>,
  field: string,
  isPrivate: (name: string) => boolean,
): void {
  const path = [field];
  const seen = new Set<object>();

  function judge(text: string, name: string): void {
    const isNamed = isNamedKey(name, text);
    if (!isNamed) {
      if (!looksGenerated(text) || isAccountName(name)) return;
      if (!path.some(isPrivate) && !path.some(mentionsSecret)) return;
    }
    // Splitting finds the key in `Bearer <key>`, and each key in a list of cookies.
    for (const word of text.split(/[\s;,=]+/)) {
      if ((isNamed || looksGenerated(word)) && isDistinctive(word)) keys.push(word);
    }
  }

  /** `name` is the nearest key that is not a list's index. */
  function walk(value: unknown, name: string): void {
    if (typeof value === "string") judge(value, name);
    if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return;
    if (seen.has(value) || path.length > MAX_FIELD_DEPTH) return;
    seen.add(value);
    // Headers and Map keep their entries out of sight of `for...in`.
    const inner = "get" in value && Symbol.iterator in value ? Object.fromEntries(value as Headers) : value;
    for (const key in inner) {
      path.push(key);
      walk(inner[key as never], Array.isArray(inner) ? name : key);
      path.pop();
    }
  }

  try {
    walk(source[field], field);
  } catch {
    // The host may have written a getter to throw until an environment variable is set.
  }
}

/** Lists what was looked for in a text. */
export type Finder = (text: string) => readonly string[];

/** The keys that vendors mark with a prefix. */
const SHAPES = [
  // OpenAI and the many that follow it, NVIDIA, Together, Google, GitHub and GitLab.
  /(?:c?sk[-_]|nvapi-|tgp_v1_|AIza|GOCSPX-|github_pat_|glpat-)[\w-]{16,}/,
  // Groq, xAI, Perplexity, Hugging Face, Replicate, Fireworks and GitHub.
  /(?:gsk_|xai-|pplx-|hf_|r8_|fw_|gh[pousr]_)[A-Za-z\d]{20,}/,
  // AWS, and Amazon Bedrock.
  /A[KS]IA[A-Z\d]{16}|ABSK[A-Za-z\d+/]{40,}=*/,
  // Google's access tokens, and JSON Web Tokens.
  /(?:ya29\.|eyJ)[\w.-]{20,}/,
];
/** A password may hold "/", "?" or "#" unescaped, and is told from a port by its letters. */
const USER_INFO = /(?<=:\/\/)(?:[^\s/?#]+|[\w.-]*:\d*[^\d\s/?#@][^\s@]{0,99})@/g;
/** Shorter text holds no key, and no real URL with user-info. */
export const SHORTEST_SHAPE = 20;

/** Matches wherever text may hold a key. With no look-behind, it is twice as fast as {@link WHOLE_KEY}. */
const KEY_SHAPE = /* @__PURE__ */ new RegExp(SHAPES.map(({ source }) => source).join("|"));
/** A key does not start inside a word such as `task-`, but may follow an escape such as `%2f`. */
const WHOLE_KEY = /* @__PURE__ */ new RegExp(`(?<![a-z](?<!%..))(?:${KEY_SHAPE.source})`, "g");

/** A word, a number, or a short mix such as `8x7b`. */
const NAME_PART = /^(?:\w{0,4}|(?:[A-Z]?[a-z]{2,}){1,2}\d*|[A-Z]+|\d+)$/;
/** A model's id may start as a key does, but all of its parts are short and readable. */
const isName = (text: string): boolean =>
  text.split(/[-_]/).every((part) => part.length < 12 && NAME_PART.test(part));

const NOTHING: readonly string[] = [];

/** Finds the keys of a well-known shape, and the user-info of URLs. */
export function findKeyShapes(text: string): readonly string[] {
  const userInfo = (text.includes("@") && text.match(USER_INFO)) || NOTHING;
  if (text.length < SHORTEST_SHAPE || !KEY_SHAPE.test(text)) return userInfo;
  return userInfo.concat(text.match(WHOLE_KEY)?.filter((key) => !isName(key)) ?? NOTHING);
}

/** A number for the three characters at `index`. Looking it up is much faster than slicing the text. */
const codeAt = (text: string, index: number): number =>
  (text.charCodeAt(index) << 16) ^ (text.charCodeAt(index + 1) << 8) ^ text.charCodeAt(index + 2);

/** Makes a finder of some needles. Its cost does not grow with their number. */
export function finder(needles: ReadonlySet<string>): Finder {
  const lengthsByStart = new Map<number, Set<number>>();
  for (const needle of needles) {
    if (needle.length < MIN_KEY_LENGTH) continue;
    const start = codeAt(needle, 0);
    lengthsByStart.set(start, (lengthsByStart.get(start) ?? new Set<number>()).add(needle.length));
  }
  return (text) => {
    const found: string[] = [];
    for (let index = 0; index + MIN_KEY_LENGTH <= text.length; index++) {
      const lengths = lengthsByStart.get(codeAt(text, index));
      if (!lengths) continue;
      for (const length of lengths) {
        const piece = text.slice(index, index + length);
        if (needles.has(piece)) found.push(piece);
      }
    }
    return found;
  };
}

/** Some keys, as they are and percent-encoded. */
export const withEncodedForms = (keys: readonly string[]): Set<string> =>
  new Set(keys.flatMap((key) => [key, encodeURIComponent(key.toWellFormed())]));

/** Makes a finder of these keys in either form, and of any key of a well-known shape. */
export function keyFinder(keys: readonly string[]): Finder {
  if (keys.length === 0) return findKeyShapes;
  const findKnown = finder(withEncodedForms(keys));
  return (text) => findKnown(text).concat(findKeyShapes(text));
}
