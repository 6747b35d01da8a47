export {
  createManifestClient,
  type ManifestClient,
  type ManifestClientOptions,
  type ManifestSnapshot,
} from "./client.js";
export {
  type ManifestEndpoint,
  type ManifestReply,
  type ManifestRequest,
  manifestEndpoint,
} from "./endpoint.js";
export { MANIFEST_PATH, type ManifestLocation, manifestUrl, manifestUrlHeader } from "./url.js";
