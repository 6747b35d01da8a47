import { eachString, isErrorCode, isSecretPair, isTokenLike, PAIR } from "./secrets.js";

/** Where one call's secrets are. Nothing is read from these lists until there is text to scrub. */
export interface Secrets {
  /** Values, such as a storage, in which every string is secret except plain words and times. */
  readonly stored: unknown[];
  /** Values in which only the strings under a secret's name, and the passwords of URLs, are secret. */
  readonly named: unknown[];
  /** Text in any format, whole or cut off, in which named values and whatever looks like a token are secret. */
  readonly texts: string[];
}

/** The secrets of a call that is given `storage`. The other values are searched by name. */
export const secretsOf = (storage: unknown, ...named: unknown[]): Secrets => ({
  stored: [storage],
  named,
  texts: [],
});

const TOKEN_RUN = /[\w.~+/-]{16,}=*/g;
const URL_PARTS = /^(?:[a-z][a-z\d+.-]*:\/\/|(?=[^\s:@]+:[^\s@]+@))(?:([^?#]*)@)?[^/?#]*(.*)$/is;
const TIME = /^\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]{5,24})?$/;
/** Keys whose value describes a credential, even inside an object that has a secret's name. */
const DESCRIPTIVE_KEY = /(?:type|status|method|mode|kind|scopes?|plan|tier|provider)$/i;
/** Headers that every request or reply may have, and that help a reader of the log. */
const PUBLIC_HEADER =
  /^(?:(?:accept|content|x-ratelimit)(?:-.*)?|cache-control|user-agent|date|server|vary|connection|transfer-encoding|retry-after|www-authenticate|origin|cf-ray)$|(?:request|trace|correlation)-?id$|version$/;

/** Whether text is one ordinary word, or a phrase of them. A random secret is almost never spelled so. */
function isProse(text: string): boolean {
  if (text.length > 200) return false;
  const words = text.split(/[ _]/);
  return words.every((word) => /^[A-Za-z][a-z]{0,10}[.,]?$/.test(word));
}

function isStoredSecret(text: string, isNamed: boolean, key: string): boolean {
  if (key === "type" || key === "prefix" || TIME.test(text)) return false;
  if (DESCRIPTIVE_KEY.test(key) && /^[a-z_ -]{1,40}$/i.test(text)) return false;
  return isNamed || !isProse(text);
}

/** Notes the secrets that a URL may carry, under any name: its query's values, and the odd parts of its path. */
export function noteUrl(secrets: Secrets, url: string): void {
  const { pathname, searchParams } = new URL(url);
  const segments = pathname.split("/").filter((part) => isTokenLike(part) || /^(?=.*\d).{6}/.test(part));
  secrets.named.push(url);
  secrets.stored.push(segments, Object.fromEntries(searchParams));
}

/** Notes the secrets in a request's or a reply's headers, under any name. */
export function noteHeaders(secrets: Secrets, headers: Headers): void {
  const unusual = [...headers].filter(([name]) => !PUBLIC_HEADER.test(name));
  secrets.stored.push(Object.fromEntries(unusual));
  // One header may hold several values, as a cookie does.
  secrets.texts.push(unusual.map(([, value]) => value).join("\n"));
}

/** Every string that must not be shown. */
export function listSecrets({ stored, named, texts }: Secrets): Set<string> {
  const found = new Set<string>();

  function addPairs(text: string): void {
    for (const [, name = "", value = ""] of text.matchAll(PAIR)) {
      if (isSecretPair(name, value)) found.add(value);
    }
  }

  function addValue(text: string, isSecret: boolean): void {
    const [isUrl, userInfo = "", afterHost = ""] = (text.includes(":") && URL_PARTS.exec(text)) || [];
    if (isUrl) {
      found.add(userInfo.slice(userInfo.indexOf(":") + 1));
      addPairs(afterHost);
    }
    if (!isSecret) return;
    // A URL's host stays, and so does a short path such as /v1.
    if (!isUrl || !text.includes("://")) found.add(text.replace(/^(?:Bearer|Basic) /i, ""));
    else if (afterHost.length >= 12) found.add(afterHost);
  }

  eachString(stored, (text, isNamed, key) => addValue(text, isStoredSecret(text, isNamed, key)));
  eachString(named, (text, isNamed, key) => addValue(text, isNamed && isStoredSecret(text, true, key)));
  for (const text of texts) {
    addPairs(text);
    for (const [run] of text.matchAll(TOKEN_RUN)) {
      if (!run.startsWith("//") && !isErrorCode(run)) found.add(run);
    }
  }
  return found;
}
