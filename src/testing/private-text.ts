// The search for a registry's secrets. It reads the registry itself, and never what the builder made of it.
import { isObject } from "../core/checks.js";
import { eachString, isAccountName } from "../core/redaction/secrets.js";
import {
  ENTRY,
  type Field,
  isPrivateName,
  MODEL,
  namesIn,
  type Table,
  type Values,
} from "../manifest/fields.js";
import type { Settings } from "../manifest/options.js";
import {
  addKeysInField,
  type Finder,
  finder,
  isPartOfName,
  keysInUrls,
  MIN_KEY_LENGTH,
  withEncodedForms,
} from "../manifest/registry-keys.js";

/** User-info, a fragment, or a parameter, whose name is captured. */
const URL_PART = /(?<=(?:^|:)\/\/)[^/?#]*@|#.*|(?:\?|[&;](?=[^?&;=/#]+=))([^?&;=#]+)[^?&;#]*/gs;

/** A URL without its user-info, its fragment and the parameters not in `publicParams`, which are added to `parts`. */
export function publicPartOf(url: string, publicParams: ReadonlySet<string>, parts: string[] = []): string {
  return url.replace(URL_PART, (part, name) => {
    if (publicParams.has(name)) return part;
    parts.push(...part.split(/[:@?#&;=]/));
    return "";
  });
}

// These are cruder than the builder's rules and share nothing with them, so that they can catch its faults.
const PREFIXED =
  /(?<![a-z])(?:(?:[cg]?sk|xai|pplx|hf|r8|fw|nvapi|tgp|gh[pousr]|github_pat|glpat|GOCSPX)[-_]|AIza|A[KS]IA|ABSK|ya29\.|eyJ)[\w.-]{16,}/g;
const MIXED = /(?=[a-z]{0,99}\d)[a-z\d]{12}|[a-z]{2}\d+[a-z]{2,9}\d/i;
const USER_INFO = /:\/\/[^\s/?#]+@/;
const GENERATED = /(?=[a-z]{0,99}\d)[a-z\d]{20}/i;

/** Fast-check makes any text from parts of these names, so a key and a model may share one by chance. */
const BUILT_IN_NAMES = /* @__PURE__ */ Object.getOwnPropertyNames(Object.prototype).join();

/** What no manifest of one registry may hold. */
export class RegistrySecrets {
  readonly #publicParams: ReadonlySet<string>;
  readonly #findKeys: Finder;
  readonly #public = new Set<string>();
  readonly #private: string[] = [];
  /** The private text that lies under a secret's name. */
  readonly #named = new Set<string>();
  #findPrivate: Finder | undefined;

  constructor(registry: unknown, { publicParams, providerFields, modelFields }: Settings) {
    this.#publicParams = publicParams;
    const entries = Object.values(registry ?? {}).filter(isObject);
    const keys = entries.flatMap((entry) => {
      const models = Array.isArray(entry.models) ? entry.models.filter(isObject) : [];
      const inModels = models.flatMap((model) => this.#classify(model, MODEL, modelFields));
      const found = this.#classify(entry, ENTRY, providerFields).concat(inModels);
      return found.filter((key) => !isPartOfName(key, entry) && !BUILT_IN_NAMES.includes(key));
    });
    this.#findKeys = finder(withEncodedForms(keys));
  }

  /** A key is a leak wherever it stands, even where the registry repeats it in a public field. */
  holdsKey(text: string): boolean {
    if (text.match(PREFIXED)?.some((word) => MIXED.test(word))) return true;
    return USER_INFO.test(text) || this.#findKeys(text).length > 0;
  }

  /** Whether its place gives away text in a public field. `names` are the keys from `extra` down to it. */
  isExposed(text: string, names: readonly string[]): boolean {
    const name = names.at(-1) ?? "";
    if (/password$/i.test(name)) return /^\w/.test(text);
    if (isAccountName(name)) return false;
    if (!text.includes("://"))
      return names.some((key) => /(?:key|token|secret|^headers)$/i.test(key)) && GENERATED.test(text);
    return [...text.matchAll(/[?&]([\w.-]+)=([^&#\s]*)/g)].some(
      ([, key = "", value = ""]) =>
        !this.#publicParams.has(key) && !isAccountName(key) && GENERATED.test(value),
    );
  }

  /** Private text that is also part of something public, such as `anonymous`, counts only if it stands alone. */
  holdsPrivateText(text: string): boolean {
    if (this.#public.has(text)) return false;
    // A correct manifest seldom has other text than the public, so this search is usually never prepared.
    this.#findPrivate ??= this.#privateFinder();
    return this.#named.has(text) || this.#findPrivate(text).length > 0;
  }

  #privateFinder(): Finder {
    const needles = new Set(this.#private);
    const findAny = finder(needles);
    for (const text of this.#public) for (const part of findAny(text)) needles.delete(part);
    return finder(needles);
  }

  /** Sorts the text of an entry or a model into public and private, and returns its keys. */
  #classify(source: Values, table: Table, publicFields: readonly string[]): string[] {
    const keys: string[] = [];
    for (const name of namesIn(source, table)) {
      const field = table.byName[name];
      if (name === "models" && field) continue;
      if (!field?.read) addKeysInField(keys, source, name, isPrivateName);
      try {
        if (field?.read || publicFields.includes(name)) this.#addPublic(source[name], field, keys);
        else this.#addPrivate(name, source[name]);
      } catch {
        // What cannot be read cannot be published.
      }
    }
    return keys.filter((key) => !isPartOfName(key, source));
  }

  #addPublic(value: unknown, field: Field | undefined, keys: string[]): void {
    if (field?.url) {
      keys.push(...keysInUrls(value, this.#publicParams));
      eachString(value, (url) => this.#public.add(publicPartOf(url, this.#publicParams, this.#private)));
    } else eachString(value, (text) => this.#public.add(text));
  }

  #addPrivate(name: string, value: unknown): void {
    eachString({ [name]: value }, (text, isNamed) => {
      this.#private.push(text, text.replace(/^(?:bearer|basic) /i, ""));
      publicPartOf(text, this.#publicParams, this.#private);
      if (isNamed && text.length >= MIN_KEY_LENGTH) this.#named.add(text);
    });
  }
}
