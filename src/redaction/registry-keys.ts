import { isAccountName } from "./secrets.js";
import { decodeDelimiters } from "./url.js";

/** Shorter text turns up in a manifest by chance. */
export const MIN_KEY_LENGTH = 6;

/** This is well past `poolConfig.sessions[0].cookies.id`. */
const MAX_FIELD_DEPTH = 8;

/**
 * A name's last word says what it holds: `apiKey` holds a key, and `apiKeyHeader` a setting. A bare `key`
 * may be a sort key, and `tokens` are usually counted.
 */
const NAME_OF_A_KEY =
  /(?:(?:-|api.?|access.?|secret.?|private.?)key|secret|pass(?:word|phrase)|credential|cookie|session)s?$|(?:token|authorization|-auth)$/i;
const SECRET_WORD =
  /(?:key|secret|token|pass(?:wd|word|phrase)|credential|cookie|session(?:id)?|authorization|signature|^(?:auth|bearer|jwt|pass|pat|pwd|sig))s?$/i;

/** A small number or a price, or a placeholder such as `<your key>` or `${KEY}`. */
const NO_CREDENTIAL = /^(?:\$?\d{0,7}(?:\.\d+)?(?:e-\d+)?|[<[{$].*[>\]}])$/;
/** A plain word or one repeated character, such as `anonymous` or `0000000000`. */
const STAND_IN = /^(?:[A-Za-z][a-z]{0,11}|(.)\1*)$/;
/** These stand before a key in a header's value, and are rightly repeated in `authPrefix` or `authHeader`. */
const SCHEME = /^(?:bearer|(?:x-)?api-?key)$/i;
/** A URL, a path or a host name. */
const LOCATION = /^(?:https?:\/\/|\/[a-z/_-]*$|[a-z\d.-]*\.[a-z]+$)/;
/** A parameter's name and value, or the password before a host. */
const URL_SECRET = /[?&#;/]([\w.-]+)=([^?&#;]+)|\/\/[^/:@]*:([^/@]+)@/g;

/** Whether text is a credential by its name alone, however plain it looks. */
export const isNamedKey = (name: string, text: string): boolean =>
  NAME_OF_A_KEY.test(name) && !NO_CREDENTIAL.test(text);

/** Whether any word of a name ends in a secret's, as in `clientSecretDefault` but not in `tokenizer`. */
const mentionsSecret = (name: string): boolean =>
  name.split(/[\W_\d]|(?<=[a-z])(?=[A-Z])/).some((word) => SECRET_WORD.test(word));

/** Whether public text would not repeat a word by chance. */
const isDistinctive = (word: string): boolean =>
  word.length >= MIN_KEY_LENGTH &&
  ![NO_CREDENTIAL, STAND_IN, SCHEME, LOCATION].some((ordinary) => ordinary.test(word));

/** Whether text holds a long unbroken run with a digit in it, as generated keys do and settings do not. */
function looksGenerated(text: string): boolean {
  const runs = text.length >= 16 ? text.match(/[A-Za-z\d]{12,}/g) : null;
  return runs?.some((run) => /\d/.test(run)) ?? false;
}

/** A local server's key is often just the provider's name, and then no secret. */
export const isPartOfName = (key: string, { id, alias }: Record<string, unknown>): boolean =>
  [id, alias].some((name) => typeof name === "string" && name.includes(key));

/** The passwords in one or more URLs, and their parameters that have a secret's name and are not in `keep`. */
export function keysInUrls(urls: unknown, keep: ReadonlySet<string>): string[] {
  if (Array.isArray(urls)) return urls.flatMap((url) => keysInUrls(url, keep));
  const keys: string[] = [];
  if (typeof urls !== "string" || !/[=@%]/.test(urls)) return keys;
  for (const [, name = "", value = "", password] of decodeDelimiters(urls).matchAll(URL_SECRET)) {
    if (password !== undefined) keys.push(password);
    else if (!keep.has(name) && (name === "code" || mentionsSecret(name))) keys.push(value);
  }
  return keys.filter(isDistinctive);
}

/**
 * Adds the keys in one field of a registry to `keys`. A word is a key if its own name says so. One that only
 * looks generated may be an id, so it must also lie in a field that `isPrivate`, or under a name that mentions
 * a secret.
 */
export function addKeysInField(
  keys: string[],
  source: Record<string, unknown>,
  field: string,
  isPrivate: boolean,
): void {
  const path = [field];
  const seen = new Set<object>();

  function judge(text: string, name: string): void {
    const isNamed = NAME_OF_A_KEY.test(name);
    if (!isNamed) {
      if (!looksGenerated(text) || isAccountName(name)) return;
      if (!isPrivate && !path.some(mentionsSecret)) return;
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

/** The keys that vendors mark with a prefix. Where a model's id could start so, an unbroken run must follow. */
const SHAPES = [
  // OpenAI, Anthropic, OpenRouter, NVIDIA, Together, Google, GitHub and GitLab.
  /(?:sk-(?:proj|svcacct|admin|ant|or)-|nvapi-|tgp_v1_|AIza|GOCSPX-|github_pat_|glpat-)[\w-]{16,}/,
  // The many that follow OpenAI, such as DeepSeek, Moonshot and Cerebras.
  /c?sk[-_](?:[a-z]{1,12}[-_])?[A-Za-z\d]{16}[\w-]*/,
  // Groq, xAI, Perplexity, Hugging Face, Replicate, Fireworks and GitHub.
  /(?:gsk_|xai-|pplx-|hf_|r8_|fw_|gh[pousr]_)[A-Za-z\d]{20,}/,
  // AWS, and Amazon Bedrock.
  /A[KS]IA[A-Z\d]{16}|ABSK[A-Za-z\d+/]{40,}=*/,
  // Google's access tokens, and JSON Web Tokens.
  /(?:ya29\.|eyJ)[\w.-]{20,}/,
];
export const SHORTEST_SHAPE = 20;

/** Matches wherever text may hold a key. With no look-behind, it is twice as fast as {@link WHOLE_KEY}. */
export const KEY_SHAPE = /* @__PURE__ */ new RegExp(SHAPES.map(({ source }) => source).join("|"));
/** A key does not start inside a word such as `task-`, but may follow an escape such as `%2f`. */
const WHOLE_KEY = /* @__PURE__ */ new RegExp(`(?<![a-z](?<!%..))(?:${KEY_SHAPE.source})`, "g");

const NOTHING: readonly string[] = [];

/** Finds the keys of a well-known shape. */
export function findKeyShapes(text: string): readonly string[] {
  if (text.length < SHORTEST_SHAPE || !KEY_SHAPE.test(text)) return NOTHING;
  return text.match(WHOLE_KEY) ?? NOTHING;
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

/** Makes a finder of these keys, as they are or percent-encoded, and of any key of a well-known shape. */
export function keyFinder(keys: readonly string[]): Finder {
  if (keys.length === 0) return findKeyShapes;
  const findKnown = finder(new Set(keys.flatMap((key) => [key, encodeURIComponent(key.toWellFormed())])));
  return (text) => findKnown(text).concat(findKeyShapes(text));
}
