import type { MessageInitShape } from "@bufbuild/protobuf";
import { Code, ConnectError } from "@connectrpc/connect";

import type { Status } from "./generated/google/rpc/status_pb.js";
import type { ExplainOptionsSchema, FrameSchema } from "./generated/policylens/v1/inference_pb.js";

/** The bytes of a PNG; RGB pixels, line by line from the top; or an imported policy's state. */
export type Frame =
  | Uint8Array
  | { height: number; width: number; pixels: Uint8Array }
  | { features: ArrayLike<number>; actionMask?: boolean[] };
export type ExplainOptions = MessageInitShape<typeof ExplainOptionsSchema>;

export function frameMessage(frame: Frame): MessageInitShape<typeof FrameSchema> {
  if (frame instanceof Uint8Array) return { image: { case: "png", value: frame } };
  if ("pixels" in frame) return { image: { case: "raw", value: frame } };
  const values = Array.from(frame.features);
  return { image: { case: "features", value: { values } }, actionMask: frame.actionMask ?? [] };
}

/** A refusal that came inside a reply, as the error that a refused call would throw. */
export function errorOf(status: Status | undefined): ConnectError {
  return new ConnectError(status?.message ?? "the reply is empty", status?.code ?? Code.Unknown);
}
