import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Client, ConnectError } from "@connectrpc/connect";

import { Exchange } from "./exchange.js";
import type {
  Explanations as Packed,
  InferenceService,
  StreamManyRequestSchema,
  StreamManyResponse,
} from "./generated/policylens/v1/inference_pb.js";
import { errorOf, type ExplainOptions, type Frame, frameMessage } from "./messages.js";

type Request = MessageInitShape<typeof StreamManyRequestSchema>;

/** Every game's RGB pixels, or state, one after another in one array; or a list of frames. */
export type Observations =
  | { height: number; width: number; pixels: Uint8Array }
  | { features: ArrayLike<number> }
  | Frame[];

export interface StepOptions {
  /** For each game, whether this is the first frame of an episode. */
  restarted?: boolean[];
  /** For each game and each action of an imported policy, whether it is allowed. */
  actionMasks?: boolean[][];
}

export type Explanations = ReturnType<typeof unpack>;

/** The games of a vector environment, in one message a step each way. */
export class ManyStream {
  readonly #exchange: Exchange<Request, StreamManyResponse>;
  #opening: Request;

  constructor(
    service: Client<typeof InferenceService>,
    opening: { model: string; games: number; options?: ExplainOptions },
    timeoutMs = 0,
  ) {
    this.#exchange = new Exchange(service.streamMany, timeoutMs);
    this.#opening = opening;
  }

  /** A bad frame is listed in `errors`. A step that is wrong as a whole throws, and the stream can go on. */
  async explain(given: Observations, { restarted = [], actionMasks = [] }: StepOptions = {}): Promise<Explanations> {
    const { model, games, options } = this.#opening;
    const reply = this.#exchange.ask({
      model,
      games,
      options,
      observations: observations(given),
      restarted: Uint8Array.from(restarted, Number),
      actionMasks: Uint8Array.from(actionMasks.flat(), Number),
    });
    this.#opening = {};

    const { result } = await reply;
    if (result.case !== "explanations") throw errorOf(result.case === "error" ? result.value : undefined);
    return unpack(result.value);
  }

  /** Ends the stream once the steps already sent have been answered. */
  async close(): Promise<void> {
    await this.#exchange.close();
  }
}

function observations(given: Observations): Request["observations"] {
  if (Array.isArray(given)) return { case: "each", value: { frames: given.map(frameMessage) } };
  if ("pixels" in given) return { case: "frames", value: given };
  return { case: "states", value: new Uint8Array(Float64Array.from(given.features).buffer) };
}

function unpack(packed: Packed) {
  // A field is a view of the whole reply, at any offset, and a typed array must be aligned.
  const ints = (bytes: Uint8Array) => new Int32Array(new Uint8Array(bytes).buffer);
  const floats = (bytes: Uint8Array) => new Float32Array(new Uint8Array(bytes).buffer);
  const errors = new Map<number, ConnectError>();
  for (const [game, status] of Object.entries(packed.errors)) errors.set(Number(game), errorOf(status));
  return {
    source: packed.source,
    actions: ints(packed.actions),
    values: floats(packed.values),
    logits: floats(packed.logits),
    bias: floats(packed.bias),
    conceptVotes: floats(packed.conceptVotes),
    patchCounts: ints(packed.patchCounts),
    places: ints(packed.places),
    gates: floats(packed.gates),
    attention: floats(packed.attention),
    votes: floats(packed.votes),
    rest: packed.rest,
    errors,
  };
}
