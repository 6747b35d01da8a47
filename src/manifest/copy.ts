import type { Cursor } from "../core/checks.js";
import type { Field, Table } from "./fields.js";

/** Fields by name, before their types are known. */
export type Values = Record<string, unknown>;

/** Gives what may be published of a field's text, or nothing to leave it out. */
export type Clean = (text: string, field: Field, at: Cursor) => string | undefined;

/** Every name that an object may have a value for. A class's getters and inherited fields are not its own. */
export function namesIn(source: Values, table: Table): string[] {
  const names = Object.getOwnPropertyNames(source);
  if (Object.getPrototypeOf(source) === Object.prototype) return names;
  for (const name in source) names.push(name);
  return [...new Set([...names, ...Object.keys(table.byName)])];
}

/** A list of URLs with none left is absent. */
function cleanList(texts: string[], field: Field, clean: Clean, at: Cursor): readonly string[] | undefined {
  const cleaned = texts.map((text) => clean(text, field, at)).filter((text) => text !== undefined);
  return field.url && cleaned.length === 0 ? undefined : Object.freeze(cleaned);
}

/**
 * Checks and cleans the optional fields, given as `values` at their ranks, and adds the published ones to
 * `copy` in the table's order. Returns the names of the others that are in use.
 *
 * A registry's objects come in hundreds of shapes, so callers walk the few keys that one has. That is twice
 * as fast as asking it for every field.
 */
export function copyOptional(
  values: unknown[],
  table: Table,
  copy: Values,
  clean: Clean,
  at: Cursor,
): string[] {
  const withheld: string[] = [];
  for (let rank = 0; rank < values.length; rank++) {
    const value = values[rank];
    if (value === undefined || value === null) continue;
    const field = table.optional[rank] as Field;
    if (field.isAbsent?.(value)) continue;
    if (!field.read) {
      if (value) withheld.push(field.name);
      continue;
    }
    let published = field.read(value, at, field.name);
    if (typeof published === "string") published = clean(published, field, at);
    else if (Array.isArray(published)) published = cleanList(published, field, clean, at);
    const holder = field.under ? (copy[field.under] as Values) : copy;
    if (published !== undefined) holder[field.as] = published;
  }
  return withheld;
}
