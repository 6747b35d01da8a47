import { type Cursor, nonBlank, text } from "../core/checks.js";
import type { Field, Table } from "./fields.js";

/** Fields by name, before their types are known. */
export type Values = Record<string, unknown>;

/** A plain object with the table's fields, even those that are a class's getters or not enumerable. */
export const plainCopy = (source: Values, table: Table): Values =>
  Object.fromEntries(Object.keys(table.byName).map((name) => [name, source[name]]));

/**
 * Checks the enumerable fields of `source`, and writes the published ones in the table's order. The
 * names of the unpublished ones that are in use go into `withheld`, and those that the table lacks into
 * `unknown`.
 */
export function copyFields(
  source: Values,
  table: Table,
  at: Cursor,
  withheld: string[],
  unknown?: string[],
): Values {
  const { fields, byName } = table;
  // A registry's objects come in hundreds of shapes. Walking the few keys that one has is much faster
  // than asking it for every field.
  const values = new Array(fields.length);
  let lastRank = table.lastRequired;
  for (const name in source) {
    const field = byName[name];
    if (field === undefined) {
      unknown?.push(name);
      continue;
    }
    values[field.rank] = source[name];
    if (field.rank > lastRank) lastRank = field.rank;
  }

  const copy: Values = {};
  for (let rank = 0; rank <= lastRank; rank++) {
    const value = values[rank];
    const field = fields[rank] as Field;
    if (value === undefined || value === null) {
      if (!field.required) continue;
      if (field.fallback || field.computed) copy[field.as] = field.fallback?.(copy);
      // Given nothing, a reader reports that the field is missing.
      else field.read?.(value, at, field.name);
    } else if (field.read === undefined) {
      if (value && !field.isAbsent?.(value)) withheld.push(field.name);
    } else if (!field.isAbsent?.(value)) {
      // Both readers of text accept a short string that starts with visible ASCII. Most values are such,
      // and skipping those calls makes the first build in a process about 7% faster.
      const isText = typeof value === "string" && (field.read === text || field.read === nonBlank);
      const isPlain = isText && value.length < 256 && value.charCodeAt(0) > 32 && value.charCodeAt(0) < 127;
      const checked = isPlain ? value : field.read(value, at, field.name);
      // Over half of all values are ids and names, and writing a fixed key is faster than a variable one.
      if (field.as === "id") copy.id = checked;
      else if (field.as === "name") copy.name = checked;
      else if (field.under) (copy[field.under] as Values)[field.as] = checked;
      else copy[field.as] = checked;
    }
  }
  return copy;
}
