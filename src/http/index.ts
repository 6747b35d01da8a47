export { createManifestClient, type ManifestClient, type ManifestClientOptions } from "./client.js";
export type { ManifestSnapshot } from "./download.js";
export {
  type ManifestEndpoint,
  type ManifestReply,
  type ManifestRequest,
  manifestEndpoint,
} from "./endpoint.js";
export { MANIFEST_PATH, type ManifestLocation, manifestUrl, manifestUrlHeader } from "./url.js";
