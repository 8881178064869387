import { PassThrough } from "node:stream";

import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Client, Code, ConnectError } from "@connectrpc/connect";

import type {
  Explanation,
  InferenceService,
  RecordOptionsSchema,
  StepOutcomeSchema,
  StreamExplainResponse,
} from "./generated/policylens/v1/inference_pb.js";
import { errorOf, type ExplainOptions, type Frame, frameMessage } from "./messages.js";
import { silence } from "./patience.js";

export type RecordOptions = MessageInitShape<typeof RecordOptionsSchema>;
export type StepOutcome = MessageInitShape<typeof StepOutcomeSchema>;

/** The frames of a game, one by one. The server keeps the history. */
export class Stream {
  readonly #requests = new PassThrough({ objectMode: true });
  readonly #replies: AsyncIterator<StreamExplainResponse>;
  readonly #late = new AbortController();
  readonly #timeoutMs: number;
  #turn: Promise<unknown> = Promise.resolve();
  #opening: { model?: string; options?: ExplainOptions; record?: RecordOptions };
  #outcome?: StepOutcome;
  readonly #recorded: boolean;
  /** `traces/{id}`, once a recorded stream has been closed. */
  trace = "";

  constructor(
    service: Client<typeof InferenceService>,
    model: string,
    options?: ExplainOptions,
    timeoutMs = 0,
    record?: RecordOptions,
  ) {
    const { signal } = this.#late;
    this.#replies = service.streamExplain(this.#requests, { signal })[Symbol.asyncIterator]();
    this.#timeoutMs = timeoutMs;
    this.#opening = { model, options, record };
    this.#recorded = record !== undefined;
  }

  /** A refused frame throws, and the stream can go on. Calls are answered in order. */
  async explain(frame: Frame, { newEpisode = false } = {}): Promise<Explanation> {
    if (!this.#requests.writable) throw ended();
    // It is sent later, by when the caller may have drawn the next frame into the same buffer.
    const copy = structuredClone(frameMessage(frame));
    const outcome = this.#outcome;
    newEpisode ||= Boolean(outcome?.terminated || outcome?.truncated);
    this.#requests.write({ ...this.#opening, frame: copy, newEpisode, outcome });
    this.#opening = {};
    this.#outcome = undefined;

    const reply = await this.#next();
    if (reply.done) throw ended();
    const { result } = reply.value;
    if (result.case !== "explanation") throw errorOf(result.case === "error" ? result.value : undefined);
    return result.value;
  }

  /** What followed the last action, for the recording. An ending starts a new episode. */
  report(outcome: StepOutcome): void {
    this.#outcome = { ...outcome };
  }

  /** Ends the stream once the frames already sent have been answered, and any recording stored. */
  async close(): Promise<void> {
    const finishing = this.#recorded && this.#requests.writable && !this.#opening.model;
    if (finishing) this.#requests.write({ outcome: this.#outcome, finishRecording: true });
    this.#requests.end();
    if (this.#late.signal.aborted) return;
    const reply = await this.#next();
    if (reply.done) return;
    await this.#next();
    const { result } = reply.value;
    if (result.case === "error") throw errorOf(result.value);
    if (result.case === "trace") this.trace = result.value;
  }

  /** Each reply's time starts when the one before it has come. A timeout ends the stream. */
  #next(): Promise<IteratorResult<StreamExplainResponse>> {
    const reply = this.#turn.then(async () => {
      const giveUp = () => {
        this.#late.abort(silence());
        this.#requests.end();
      };
      const timer = this.#timeoutMs ? setTimeout(giveUp, this.#timeoutMs) : undefined;
      try {
        return await this.#replies.next();
      } finally {
        clearTimeout(timer);
      }
    });
    this.#turn = reply.catch(() => {});
    return reply;
  }
}

function ended(): ConnectError {
  return new ConnectError("the stream has ended", Code.FailedPrecondition);
}
