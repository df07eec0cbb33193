// Every view but the search, which is drawn first and should not wait for these.

export { Audit } from "./audit.js";
export { Erasure, Erasures } from "./erasures.js";
export { Execution } from "./execution.js";
export { Facts } from "./facts.js";
export { Health } from "./health.js";
export { Holds } from "./holds.js";
export { Part } from "./parts.js";
export { Workflows } from "./workflows.js";
