import { PluginKitError } from "../core/error.js";
import { defined } from "../core/json-values.js";
import type { LoginCallback } from "../plugin/auth-types.js";

const MAX_LENGTH = 65_536;

const invalid = (message: string) => new PluginKitError("invalid-argument", message);

/** The parameters in a URL, a path, a bare query, `code#state` or a bare code. */
function parametersIn(text: string): URLSearchParams {
  if (/(?:^|[?#&])(?:code|error|state)=[^=]/.test(text)) {
    const afterPath = /^[\w-]+=/.test(text) ? text : text.replace(/^[^?#]*(?:#[^?=]*\?|[?#])/, "");
    return new URLSearchParams(afterPath.replace("#", "&").replaceAll("&amp;", "&"));
  }
  // An address without the parameters is not a code, and sending it as one would end the login.
  if (/^(?:[a-z][\w+.-]*:)?\/|^(?:localhost\b|[\w.-]+:\d+\/)|\?/i.test(text)) return new URLSearchParams();
  const [code = "", state = ""] = text.split("#");
  // A code that was copied out of an address still has its escapes. A "+" in it is not a space.
  return new URLSearchParams(`code=${code.replace(/[+&]/g, encodeURIComponent)}&state=${state}`);
}

/**
 * Reads a redirect as people paste it, perhaps in quotes or wrapped over lines. `knownState` is the state of
 * the login that the text is for, if the caller knows it.
 *
 * @throws `invalid-argument`
 */
export function readCallback(
  pasted: string | URL,
  knownState: string | undefined,
): { state: string; callback: LoginCallback } {
  if (String(pasted).length > MAX_LENGTH) throw invalid(`The callback is over ${MAX_LENGTH} characters`);
  const text = String(pasted)
    .replace(/[\s\p{Cf}]/gu, "")
    .replace(/^["'`<“]{1,4}|["'`>”]{1,4}$/g, "");
  const parameters = parametersIn(text);
  const read = (name: string) => {
    // RFC 6749, section 3.1.
    if (parameters.getAll(name).length > 1) throw invalid(`The callback has more than one ${name}`);
    return parameters.get(name) || undefined;
  };
  const callback = defined({ code: read("code"), error: read("error"), iss: read("iss") });
  const state = read("state") ?? knownState;
  if (!state || !(callback.code || callback.error) || callback.code === state)
    throw invalid("The callback needs a state, and a code or an error; paste the whole address");
  if (knownState !== undefined && state !== knownState) throw invalid("The callback is for another login");
  return { state, callback };
}
