import { PassThrough } from "node:stream";

import { type Client, Code, ConnectError } from "@connectrpc/connect";

import type {
  Explanation,
  InferenceService,
  StreamExplainResponse,
} from "./generated/policylens/v1/inference_pb.js";
import { errorOf, type ExplainOptions, type Frame, frameMessage } from "./messages.js";

/** The frames of a game, one by one. The server keeps the history. */
export class Stream {
  readonly #requests = new PassThrough({ objectMode: true });
  readonly #replies: AsyncIterator<StreamExplainResponse>;
  #opening: { model?: string; options?: ExplainOptions };

  constructor(service: Client<typeof InferenceService>, model: string, options?: ExplainOptions) {
    this.#replies = service.streamExplain(this.#requests)[Symbol.asyncIterator]();
    this.#opening = { model, options };
  }

  /** A refused frame throws, and the stream can go on. Calls are answered in order. */
  async explain(frame: Frame, { newEpisode = false } = {}): Promise<Explanation> {
    if (!this.#requests.writable) throw ended();
    // It is sent later, by when the caller may have drawn the next frame into the same buffer.
    const copy = structuredClone(frameMessage(frame));
    this.#requests.write({ ...this.#opening, frame: copy, newEpisode });
    this.#opening = {};

    const reply = await this.#replies.next();
    if (reply.done) throw ended();
    const { result } = reply.value;
    if (result.case !== "explanation") throw errorOf(result.value);
    return result.value;
  }

  /** Ends the stream once the frames already sent have been answered. */
  async close(): Promise<void> {
    this.#requests.end();
    await this.#replies.next();
  }
}

function ended(): ConnectError {
  return new ConnectError("the stream has ended", Code.FailedPrecondition);
}
