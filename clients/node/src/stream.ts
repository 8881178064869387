import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Client } from "@connectrpc/connect";

import { Exchange } from "./exchange.js";
import type {
  Explanation,
  InferenceService,
  RecordOptionsSchema,
  StepOutcomeSchema,
  StreamExplainRequestSchema,
  StreamExplainResponse,
} from "./generated/policylens/v1/inference_pb.js";
import { errorOf, type ExplainOptions, type Frame, frameMessage } from "./messages.js";

export type RecordOptions = MessageInitShape<typeof RecordOptionsSchema>;
export type StepOutcome = MessageInitShape<typeof StepOutcomeSchema>;

/** The frames of a game, one by one. The server keeps the history. */
export class Stream {
  readonly #exchange: Exchange<MessageInitShape<typeof StreamExplainRequestSchema>, StreamExplainResponse>;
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
    this.#exchange = new Exchange(service.streamExplain, timeoutMs);
    this.#opening = { model, options, record };
    this.#recorded = record !== undefined;
  }

  /** A refused frame throws, and the stream can go on. Calls are answered in order. */
  async explain(frame: Frame, { newEpisode = false } = {}): Promise<Explanation> {
    const outcome = this.#outcome;
    newEpisode ||= Boolean(outcome?.terminated || outcome?.truncated);
    const reply = this.#exchange.ask({ ...this.#opening, frame: frameMessage(frame), newEpisode, outcome });
    this.#opening = {};
    this.#outcome = undefined;

    const { result } = await reply;
    if (result.case !== "explanation") throw errorOf(result.case === "error" ? result.value : undefined);
    return result.value;
  }

  /** What followed the last action, for the recording. An ending starts a new episode. */
  report(outcome: StepOutcome): void {
    this.#outcome = { ...outcome };
  }

  /** Ends the stream once the frames already sent have been answered, and any recording stored. */
  async close(): Promise<void> {
    const finishing = this.#recorded && !this.#opening.model;
    const last = finishing ? { outcome: this.#outcome, finishRecording: true } : undefined;
    const result = (await this.#exchange.close(last))?.result;
    if (result?.case === "error") throw errorOf(result.value);
    if (result?.case === "trace") this.trace = result.value;
  }
}
