export { checkManifest } from "./check-manifest.js";
