import { type Cursor, type Key, quote, report } from "../core/checks.js";
import type { ManifestProvider } from "./manifest-types.js";

/** Reports every id or alias that two providers claim. `keys` gives each provider's place under `at`. */
export function checkNames(providers: readonly ManifestProvider[], keys: readonly Key[], at: Cursor): void {
  const owners = new Map<string, string>();
  function claim(name: string, field: "id" | "alias", id: string, index: number): void {
    const owner = owners.get(name);
    if (owner === undefined) {
      owners.set(name, id);
      return;
    }
    const inProvider = { path: [...at.path, keys[index] as Key], issues: at.issues };
    report(
      inProvider,
      field,
      `duplicate-${field}`,
      `${quote(name)} names both ${quote(owner)} and ${quote(id)}`,
    );
  }
  // Ids go first, so that a clash between an id and an alias is blamed on the alias.
  providers.forEach(({ id }, index) => {
    if (id) claim(id, "id", id, index);
  });
  providers.forEach(({ id, alias }, index) => {
    if (alias && alias !== id) claim(alias, "alias", id, index);
  });
}
