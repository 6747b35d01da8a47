import { randomUUID } from "node:crypto";
import pg from "pg";
import { describe, onTestFinished } from "vitest";
import { postgresStore } from "../docs/examples/postgres-store.mjs";
import { testSharedStore } from "./support/shared-store.js";

const server = process.env.TEST_POSTGRES_URL;

async function onServer(sql) {
  const client = new pg.Client(server);
  await client.connect();
  await client.query(sql).finally(() => client.end());
}

describe.skipIf(!server)("the PostgreSQL store (needs TEST_POSTGRES_URL)", () => {
  testSharedStore(async () => {
    const name = `kit_${randomUUID().replaceAll("-", "")}`;
    await onServer(`CREATE DATABASE ${name}`);
    const place = Object.assign(new URL(server), { pathname: `/${name}` }).href;
    const store = await postgresStore(place);
    onTestFinished(() => store.end().then(() => onServer(`DROP DATABASE ${name} WITH (FORCE)`)));
    return { store, place };
  });
});
