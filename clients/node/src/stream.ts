import { PassThrough } from "node:stream";

import { type Client, Code, ConnectError } from "@connectrpc/connect";

import type {
  Explanation,
  InferenceService,
  StreamExplainResponse,
} from "./generated/policylens/v1/inference_pb.js";
import { errorOf, type ExplainOptions, type Frame, frameMessage } from "./messages.js";
import { silence } from "./patience.js";

/** The frames of a game, one by one. The server keeps the history. */
export class Stream {
  readonly #requests = new PassThrough({ objectMode: true });
  readonly #replies: AsyncIterator<StreamExplainResponse>;
  readonly #late = new AbortController();
  readonly #timeoutMs: number;
  #turn: Promise<unknown> = Promise.resolve();
  #opening: { model?: string; options?: ExplainOptions };

  constructor(
    service: Client<typeof InferenceService>,
    model: string,
    options?: ExplainOptions,
    timeoutMs = 0,
  ) {
    const { signal } = this.#late;
    this.#replies = service.streamExplain(this.#requests, { signal })[Symbol.asyncIterator]();
    this.#timeoutMs = timeoutMs;
    this.#opening = { model, options };
  }

  /** A refused frame throws, and the stream can go on. Calls are answered in order. */
  async explain(frame: Frame, { newEpisode = false } = {}): Promise<Explanation> {
    if (!this.#requests.writable) throw ended();
    // It is sent later, by when the caller may have drawn the next frame into the same buffer.
    const copy = structuredClone(frameMessage(frame));
    this.#requests.write({ ...this.#opening, frame: copy, newEpisode });
    this.#opening = {};

    const reply = await this.#next();
    if (reply.done) throw ended();
    const { result } = reply.value;
    if (result.case !== "explanation") throw errorOf(result.value);
    return result.value;
  }

  /** Ends the stream once the frames already sent have been answered. */
  async close(): Promise<void> {
    this.#requests.end();
    if (!this.#late.signal.aborted) await this.#next();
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
