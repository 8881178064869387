export { Code, ConnectError } from "@connectrpc/connect";
export { PolicyLens, type ClientOptions, type TraceOptions } from "./client.js";
export type { Explanation } from "./generated/policylens/v1/inference_pb.js";
export type { Job } from "./generated/policylens/v1/jobs_pb.js";
export type { Trace } from "./generated/policylens/v1/summarizer_pb.js";
export type { Summary } from "./generated/policylens/v1/summary_pb.js";
export type { Explanations, ManyStream, Observations, StepOptions } from "./many.js";
export type { ExplainOptions, Frame } from "./messages.js";
export type { RecordOptions, StepOutcome, Stream } from "./stream.js";
