export { checkManifest } from "./check-manifest.js";
export { type FakeHost, type FakeHostOptions, fakeHost, type RecordedRequest } from "./fake-host.js";
