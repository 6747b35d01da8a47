import { MIN_KEY_LENGTH } from "./registry-keys.js";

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
