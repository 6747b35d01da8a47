export { chatUrl, type Operation } from "../manifest/chat-url.js";
export { type BifrostConfig, toBifrostConfig } from "./bifrost.js";
export { type CliProxyConfig, toCliProxyConfig } from "./cliproxy.js";
export type { SidecarExport, SidecarRoute } from "./export.js";
export { createParityTracker } from "./parity.js";
export type {
  BackendStats,
  ParitySample,
  ParityThresholds,
  ParityTracker,
  ParityVerdict,
} from "./parity-types.js";
export { createRouter, type RouteDecision, type RouteReason, type Router } from "./router.js";
export type { RelayMode, RouterOptions } from "./router-options.js";
