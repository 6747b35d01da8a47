import { existsSync, readFileSync } from "node:fs";

const folder = new URL("../../../shared/data/", import.meta.url);

/** Third-party data lives beside the checkout, in ../shared/data. Tests that need it skip without it. */
export const hasShared = existsSync(folder);

export const sharedText = (name) => readFileSync(new URL(name, folder), "utf8");

export const sharedJson = (name) => (hasShared ? JSON.parse(sharedText(name)) : undefined);
