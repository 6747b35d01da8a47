export type { CredentialEdit } from "../credential/edit.js";
export type { PoolOptions } from "../pool/pool.js";
export { createAuthHost } from "./host.js";
export { type CredentialStore, memoryStore } from "./store.js";
export type {
  AuthEvent,
  AuthHost,
  AuthHostOptions,
  CallbackOptions,
  CredentialStatus,
  CredentialSummary,
  GetOptions,
  LoadReport,
  LoginOptions,
  LoginOutcome,
  LoginStatus,
  Pool,
  PoolMember,
  RefreshOptions,
  StartedLogin,
  StoredCredential,
} from "./types.js";
