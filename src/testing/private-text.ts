import { isObject } from "../core/checks.js";
import { ENTRY, MODEL } from "../manifest/fields.js";
import { keysInOwnField, keysOf } from "../manifest/hide-keys.js";
import { keysInUrl, MIN_KEY_LENGTH } from "../redaction/registry-keys.js";
import { eachString } from "../redaction/secrets.js";

/** A number for the three characters at `index`. Looking it up is much faster than slicing the text. */
const codeAt = (text: string, index: number): number =>
  (text.charCodeAt(index) << 16) ^ (text.charCodeAt(index + 1) << 8) ^ text.charCodeAt(index + 2);

/** Makes a function that lists the needles in a text. Its cost does not grow with their number. */
export function finder(needles: ReadonlySet<string>): (text: string) => string[] {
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

const URL_FIELDS = ENTRY.fields.filter((field) => field.url);

/** The keys in the fields that the host added to its models, where the builder does not look. */
function keysOfModels(models: readonly unknown[]): string[] {
  const keys: string[] = [];
  for (const model of models.filter(isObject)) {
    for (const name in model) {
      if (!MODEL.byName[name]) keys.push(...keysInOwnField(name, model[name], () => true));
    }
  }
  return keys;
}

/** The registry's keys. No manifest may hold one, even where the registry repeats it in a public field. */
export function keysOfRegistry(registry: unknown, keep: ReadonlySet<string>): Set<string> {
  const keys = new Set<string>();
  const entries = Object.values(registry ?? {}).filter(isObject);
  for (const entry of entries) {
    for (const key of keysOf(entry, Object.getOwnPropertyNames(entry), () => true)) keys.add(key);
    const urlFields = URL_FIELDS.map(({ name }) => entry[name]).filter(Boolean);
    for (const url of urlFields.flat()) {
      if (typeof url === "string") for (const key of keysInUrl(url, keep)) keys.add(key);
    }
    if (Array.isArray(entry.models)) for (const key of keysOfModels(entry.models)) keys.add(key);
  }
  // fast-check makes names such as `__proto__` for any text, so a key and a model may share one by chance.
  for (const name of Object.getOwnPropertyNames(Object.prototype)) keys.delete(name);
  // A local server's key is often just the provider's name.
  for (const { id, alias } of entries) {
    keys.delete(id as string);
    keys.delete(alias as string);
  }
  return keys;
}

/** Makes a test for whether text that a correct manifest lacks holds some of the registry's private text. */
export function privateTextTest(
  registry: unknown,
  published: ReadonlySet<string>,
): (text: string) => boolean {
  const named = new Set<string>();
  const unpublished = new Set<string>();
  eachString(Object.values(registry ?? {}), (text, isNamed) => {
    unpublished.add(text);
    if (isNamed) {
      if (text.length >= MIN_KEY_LENGTH) named.add(text);
      unpublished.add(text.replace(/^(?:bearer|basic) /i, ""));
    }
    if (/[@?#;&]/.test(text)) for (const part of text.split(/[/:@?#&;=]/)) unpublished.add(part);
  });
  // Text that is also part of something public, such as "anonymous", is a leak only where it stands alone.
  const findUnpublished = finder(unpublished);
  for (const text of published) for (const part of findUnpublished(text)) unpublished.delete(part);
  return (text) => named.has(text) || findUnpublished(text).length > 0;
}
