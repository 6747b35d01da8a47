import { type Cursor, type Key, quote, report } from "../core/checks.js";
import type { ManifestProvider } from "./manifest-types.js";

/** Reports every id or alias that two providers claim. `keys` gives each provider's place under `at`. */
export function checkNames(providers: readonly ManifestProvider[], keys: readonly Key[], at: Cursor): void {
  const owners = new Map<string, string>();
  // Ids go first, so that a clash between an id and an alias is blamed on the alias.
  for (const field of ["id", "alias"] as const) {
    providers.forEach((provider, index) => {
      const name = provider[field];
      if (!name || (field === "alias" && name === provider.id)) return;
      const owner = owners.get(name);
      if (owner === undefined) owners.set(name, provider.id);
      else {
        const inProvider = { path: [...at.path, keys[index] as Key], issues: at.issues };
        report(
          inProvider,
          field,
          `duplicate-${field}`,
          `${quote(name)} names both ${quote(owner)} and ${quote(provider.id)}`,
        );
      }
    });
  }
}
