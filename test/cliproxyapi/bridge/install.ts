import { onTestFinished } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { installServer } from "./real-server.mjs";

/** The real server, with these plugins for `api`, until the test ends. */
export async function install(api, plugins, config = {}, flags = []) {
  const server = await installServer({
    folder: temporaryFolder(),
    upstream: api?.origin,
    plugins,
    config,
    flags,
  });
  onTestFinished(() => server.stop("SIGKILL"));
  return server;
}
