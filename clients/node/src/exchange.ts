import { PassThrough } from "node:stream";

import { type CallOptions, Code, ConnectError } from "@connectrpc/connect";

import { timedOut } from "./timeouts.js";

/** A two-way call in which each request gets one reply, in order. */
export class Exchange<Request, Reply> {
  readonly #requests = new PassThrough({ objectMode: true });
  readonly #replies: AsyncIterator<Reply>;
  readonly #late = new AbortController();
  readonly #timeoutMs: number;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(
    call: (requests: AsyncIterable<Request>, options: CallOptions) => AsyncIterable<Reply>,
    timeoutMs: number,
  ) {
    this.#replies = call(this.#requests, { signal: this.#late.signal })[Symbol.asyncIterator]();
    this.#timeoutMs = timeoutMs;
  }

  async ask(request: Request): Promise<Reply> {
    if (!this.#requests.writable) throw ended();
    // It is sent later, by when the caller may have drawn the next frame into the same buffer.
    this.#requests.write(structuredClone(request));
    const reply = await this.#next();
    if (reply.done) throw ended();
    return reply.value;
  }

  /** Ends the call once every request has been answered. Gives the reply to `last`, if it was sent. */
  async close(last?: Request): Promise<Reply | undefined> {
    if (last && this.#requests.writable) this.#requests.write(last);
    this.#requests.end();
    if (this.#late.signal.aborted) return undefined;
    const reply = await this.#next();
    if (reply.done) return undefined;
    await this.#next();
    return reply.value;
  }

  /** Each reply's time starts when the one before it has come. A timeout ends the call. */
  #next(): Promise<IteratorResult<Reply>> {
    const reply = this.#turn.then(async () => {
      const giveUp = () => {
        this.#late.abort(timedOut());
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
