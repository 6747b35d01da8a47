const SCHEME = /^\s*(?:[a-z][a-z\d+.-]*:)?\/{2,}/i;
const HOST_AND_PORT = /^(?:\[[^\]]*\]|[^:]*)(?::\d+)?$/;
// Parameters begin at a "?", or where a path holds "&name=" or ";name=".
const FIRST_PARAMETER = /\?|^&|&(?=[^&=/]*=)|;(?=[^&;=/?]*=)/;
// Some servers split on ";", and a suffix joined to a URL that has a query leaves a second "?".
const PARAMETER_BREAK = /([&?]|;(?=[^&;?=]*=))/;
// A relay's path may hold a second URL, encoded once or more.
const ENCODED_QUERY = /%(?:25)*3F[^?&#]*/gi;
const ENCODED_AUTHORITY = /(%(?:25)*2F)\1((?:(?!\1)[^/?#])*)/gi;

/** Text with the percent-encoded characters that divide a URL, `#&/:;=?@`, written plainly. */
export const decodeDelimiters = (url: string): string =>
  url.replace(/%(?:25)*(2[36F]|3[ABDF]|40)/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));

/**
 * Removes user-info, the fragment and every parameter not in `publicParams`. It works on the text, so
 * it also covers paths, suffixes and templates, and returns a URL with nothing to lose as written.
 */
export function redactUrl(url: string, publicParams: ReadonlySet<string>): string {
  // Most URLs have none of the characters that could start a secret.
  if (!/[@?#&;%]/.test(url)) return url;
  const [withoutFragment = ""] = dropUserInfo(url).split("#", 1);
  return redactEncoded(dropParameters(withoutFragment, publicParams), publicParams);
}

/** Does the same for an encoded URL inside the text. Its query goes whole if any of it is private. */
function redactEncoded(url: string, publicParams: ReadonlySet<string>): string {
  return url
    .replace(
      ENCODED_AUTHORITY,
      (_, slash, authority) => slash + slash + authority.split(/%(?:25)*40|@/).at(-1),
    )
    .replace(ENCODED_QUERY, (encoded) => {
      const query = decodeDelimiters(encoded);
      return dropParameters(query, publicParams) === query ? encoded : "";
    });
}

function dropParameters(url: string, publicParams: ReadonlySet<string>): string {
  const start = url.search(FIRST_PARAMETER);
  if (start < 0) return url;

  // The parameters are at the even indexes, and each has the character that precedes it at the index before.
  const parts = url.slice(start + 1).split(PARAMETER_BREAK);
  let query: string | undefined;
  for (let index = 0; index < parts.length; index += 2) {
    const parameter = parts[index] as string;
    if (parameter !== "" && !publicParams.has(parameter.split("=", 1)[0] as string)) continue;
    query = query === undefined ? url[start] + parameter : query + parts[index - 1] + parameter;
  }
  return url.slice(0, start) + (query ?? "");
}

/** Whether the text before the first "/", "?" or "#" ends in the host, and not in the start of a password. */
function endsInHost(authority: string, afterwards: string): boolean {
  const host = authority.slice(authority.lastIndexOf("@") + 1);
  if (!HOST_AND_PORT.test(host)) return false;
  if (/\.|^localhost/.test(host)) return true;
  // In "https://abc/def@api.example", "abc" has no dot and a real host follows, so it is part of a password.
  return !/[^/]@[\w-]+\.[a-z]/i.test(afterwards);
}

/** What follows the user-info, in a URL whose scheme has been cut off or that has none. */
function afterUserInfo(rest: string, hasScheme: boolean): string {
  const [authority = ""] = rest.split(/[/?#]/, 1);
  const isWellFormed = hasScheme
    ? endsInHost(authority, rest.slice(authority.length))
    : /^(?:[/?#&]|$)/.test(rest);
  if (isWellFormed) return rest.slice(authority.lastIndexOf("@") + 1);

  // No parser can tell where the host starts: a password may hold "/", "?" or "#" unescaped.
  const [path = ""] = rest.split(/[?#]/, 1);
  if (authority.includes(":") && rest.includes("@", path.length)) return "";
  return rest.slice(path.lastIndexOf("@") + 1);
}

function dropUserInfo(url: string): string {
  if (!url.includes("@")) return url;
  const scheme = SCHEME.exec(url)?.[0] ?? "";
  const rest = afterUserInfo(url.slice(scheme.length), scheme !== "");
  // A relay's path may hold a second URL.
  return scheme + rest.replace(/:\/\/[^/?#]*@/g, "://");
}
