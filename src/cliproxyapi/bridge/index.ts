export { type ServeOptions, servePlugin } from "./serve.js";
