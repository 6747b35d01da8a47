import { servePlugin } from "provider-plugin-kit/bridge";
import { plugin } from "./timed-plugin.mjs";

servePlugin(plugin);
