import { checksum } from "../core/bytes.js";
import type { JsonObject } from "../core/json.js";
import { filterKeys } from "../core/json-values.js";

// CLIProxyAPI needs to see tokens that some credentials lack, and saves what it sees in their files. Go counts
// U+FEFF as text and JavaScript trims it away, so these stand-ins are tokens only to Go.

const MARK = "\ufeff";

export const REFRESH_TOKEN_STAND_IN = MARK;

/** A stand-in that changes whenever `token` does. It is a checksum, written in spaces and marks. */
export function standInFor(token: string): string {
  const bits = checksum(token).toString(2);
  return MARK + bits.replaceAll("0", " ").replaceAll("1", MARK) + MARK;
}

const isStandIn = (value: unknown) => typeof value === "string" && value[0] === MARK && value.trim() === "";

/** A file or a storage as a plugin is shown it. */
export const withoutStandIns = (json: JsonObject): JsonObject =>
  filterKeys(json, (_, value) => !isStandIn(value));
