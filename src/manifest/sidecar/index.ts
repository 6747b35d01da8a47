export { chatUrl, type Operation } from "../chat-url.js";
export { type BifrostConfig, toBifrostConfig } from "./bifrost.js";
export { type CliProxyConfig, toCliProxyConfig } from "./cliproxy.js";
export type { SidecarExport, SidecarRoute } from "./export.js";
export {
  type BackendStats,
  createParityTracker,
  type ParitySample,
  type ParityThresholds,
  type ParityTracker,
  type ParityVerdict,
} from "./parity.js";
export {
  createRouter,
  type RelayMode,
  type RouteDecision,
  type RouteReason,
  type Router,
  type RouterOptions,
} from "./router.js";
