export { checkManifest } from "./check-manifest.js";
export { checkAuthProvider } from "./check-provider.js";
export { checkCredentialStore } from "./check-store.js";
export { type FakeHost, type FakeHostOptions, fakeHost, type RecordedRequest } from "./fake-host.js";
export type { AuthScenario } from "./trial.js";
