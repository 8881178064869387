import { open } from "node:fs/promises";
import { basename } from "node:path";
import type { SecureContextOptions } from "node:tls";

import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Client, createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";

import { type Explanation, InferenceService } from "./generated/policylens/v1/inference_pb.js";
import { type Job, Job_State, JobService } from "./generated/policylens/v1/jobs_pb.js";
import { ModelService } from "./generated/policylens/v1/models_pb.js";
import {
  type CreateSummaryRequestSchema,
  SummarizerService,
  type Trace,
  type TraceColumnsSchema,
} from "./generated/policylens/v1/summarizer_pb.js";
import type { Summary } from "./generated/policylens/v1/summary_pb.js";
import { TrainingService } from "./generated/policylens/v1/training_pb.js";
import { ManyStream } from "./many.js";
import { errorOf, type ExplainOptions, type Frame, frameMessage } from "./messages.js";
import { KEEPALIVE, deadlinesAndRetries } from "./timeouts.js";
import { type RecordOptions, Stream } from "./stream.js";

const CHUNK_BYTES = 2 ** 20;

export interface ClientOptions {
  /** By default POLICYLENS_API_KEY. */
  apiKey?: string;
  /** Turns TLS on. `{}` trusts Node's roots; `ca`, `cert` and `key` are PEM text. */
  tls?: SecureContextOptions;
  /** For an explanation, a get or a list; 0 is no limit. By default POLICYLENS_TIMEOUT, or 30 s. */
  timeoutMs?: number;
}

export interface TraceOptions {
  columns?: MessageInitShape<typeof TraceColumnsSchema>;
  requestId?: string;
}

/** Its methods cover the common calls, and its fields have every call of the API. */
export class PolicyLens {
  readonly inference: Client<typeof InferenceService>;
  readonly jobs: Client<typeof JobService>;
  readonly models: Client<typeof ModelService>;
  readonly summarizer: Client<typeof SummarizerService>;
  readonly training: Client<typeof TrainingService>;
  readonly #session: Http2SessionManager;
  readonly #timeoutMs: number;

  /** `address` is HOST:PORT. */
  constructor(
    address = process.env.POLICYLENS_SERVER || "127.0.0.1:50051",
    {
      apiKey = process.env.POLICYLENS_API_KEY,
      tls,
      timeoutMs = 1000 * Number(process.env.POLICYLENS_TIMEOUT || 30),
    }: ClientOptions = {},
  ) {
    if (!(timeoutMs >= 0 && timeoutMs <= 1e9)) throw new RangeError("the timeout must be 0 to 1,000,000 s");
    this.#timeoutMs = timeoutMs;
    const baseUrl = `${tls ? "https" : "http"}://${address}`;
    const authorize: Interceptor = (next) => (request) => {
      if (apiKey) request.header.set("authorization", `Bearer ${apiKey}`);
      return next(request);
    };
    this.#session = new Http2SessionManager(baseUrl, KEEPALIVE, tls);
    const transport = createGrpcTransport({
      baseUrl,
      sessionManager: this.#session,
      interceptors: [authorize, deadlinesAndRetries(timeoutMs)],
    });
    this.inference = createClient(InferenceService, transport);
    this.jobs = createClient(JobService, transport);
    this.models = createClient(ModelService, transport);
    this.summarizer = createClient(SummarizerService, transport);
    this.training = createClient(TrainingService, transport);
  }

  /** The decision on the last of `frames`, which are oldest first. `first`: they begin the episode. */
  explain(model: string, frames: Frame[], options?: ExplainOptions, { first = false } = {}): Promise<Explanation> {
    return this.inference.explain({ model, frames: frames.map(frameMessage), options, first });
  }

  /** With `record`, even `{}`, the server stores the steps as a trace. */
  stream(model: string, options?: ExplainOptions, { record }: { record?: RecordOptions } = {}): Stream {
    return new Stream(this.inference, model, options, this.#timeoutMs, record);
  }

  /** For all the `games` of a vector environment. */
  streamMany(model: string, games: number, options?: ExplainOptions): ManyStream {
    return new ManyStream(this.inference, { model, games, options }, this.#timeoutMs);
  }

  /** The file's extension gives its format. */
  async uploadTrace(path: string, options: TraceOptions = {}): Promise<Trace> {
    const file = await open(path);
    async function* parts() {
      yield { ...options, filename: basename(path), sizeBytes: BigInt((await file.stat()).size) };
      for await (const chunk of file.createReadStream({ highWaterMark: CHUNK_BYTES })) {
        yield { chunk };
      }
    }
    try {
      return await this.summarizer.uploadTrace(parts());
    } finally {
      await file.close();
    }
  }

  /** Makes the policy graph of an uploaded trace, and waits for it. */
  async summarize(
    request: MessageInitShape<typeof CreateSummaryRequestSchema>,
    onProgress?: (job: Job) => void,
  ): Promise<Summary> {
    const job = await this.summarizer.createSummary(request);
    return this.summarizer.getSummary({ name: await this.wait(job.name, onProgress) });
  }

  /** Waits for a job, and gives the name of what it made or throws what it failed with. */
  async wait(name: string, onProgress?: (job: Job) => void): Promise<string> {
    let job: Job | undefined;
    for await (job of this.jobs.watchJob({ name })) onProgress?.(job);
    if (job?.state !== Job_State.SUCCEEDED) throw errorOf(job?.error);
    return job.result;
  }

  /** Hangs up, ending any open call. */
  close(): void {
    this.#session.abort();
  }
}
