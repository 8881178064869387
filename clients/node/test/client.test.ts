// Needs a server with mutual TLS and a key. tests/packaging/test_node.py starts one, and runs this
// in a folder that has its certificates, frames of Pong and the Python SDK's logits for them.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";

import { Code, PolicyLens } from "../src/index.js";

const tls = { ca: readFileSync("ca.pem"), cert: readFileSync("tls.pem"), key: readFileSync("tls.pem") };
const client = new PolicyLens(undefined, { tls });
after(() => client.close());

const logits: number[][] = JSON.parse(readFileSync("logits.json", "utf8"));
const frames = logits.map((_, n) => ({ height: 210, width: 160, pixels: readFileSync(`${n}.rgb`) }));

function assertClose(actual: number[], expected: number[]) {
  assert.equal(actual.length, expected.length);
  actual.forEach((logit, n) => assert.ok(Math.abs(logit - expected[n]) < 1e-4, `${actual}`));
}

test("a stream gives the Python SDK's answers, even from one reused buffer", async () => {
  const stream = client.stream("pong", { reasons: true });
  const screen = { height: 210, width: 160, pixels: Buffer.alloc(210 * 160 * 3) };
  const replies = frames.map((frame) => {
    screen.pixels.set(frame.pixels);
    return stream.explain(screen);
  });
  for (const [n, explanation] of (await Promise.all(replies)).entries()) {
    assertClose(explanation.logits, logits[n]);
    assert.ok(explanation.reasons?.sentence);
  }
  assertClose((await stream.explain(frames[0], { newEpisode: true })).logits, logits[0]);
  await stream.close();
  await assert.rejects(stream.explain(frames[0]), { code: Code.FailedPrecondition });
});

test("a stateless call takes pixels or a PNG", async () => {
  assertClose((await client.explain("pong", frames)).logits, logits.at(-1)!);
  assertClose((await client.explain("pong", [readFileSync("0.png")])).logits, logits[0]);
});

test("a stream outlives a bad frame, but not an unknown model", async () => {
  const stream = client.stream("pong");
  await assert.rejects(stream.explain(Buffer.from("no PNG")), { code: Code.InvalidArgument });
  assertClose((await stream.explain(frames[0])).logits, logits[0]);
  await stream.close();

  const lost = client.stream("absent");
  await assert.rejects(lost.explain(frames[0]), { code: Code.NotFound });
  await lost.close();
  await client.stream("pong").close();
});

test("a trace of several chunks is uploaded and summarised", async () => {
  const note = "n".repeat(1000);
  const rows = Array.from({ length: 3000 }, (_, n) => `${n % 10},${note},${n % 10 < 5 ? 0 : 1}\n`);
  writeFileSync("trace.csv", "x,note,action\n" + rows.join(""));
  const trace = await client.uploadTrace("trace.csv", { columns: { ignore: ["note"] } });
  assert.equal(trace.stepCount, 3000);

  const summary = await client.summarize({ trace: trace.name, nodeCount: 2 });
  assert.deepEqual(summary.nodes.map((node) => node.action).sort(), [0, 1]);
  assert.equal(summary.fidelity?.graph, 1);
});

test("refusals have their code and cause", async () => {
  writeFileSync("idle.csv", "x,y\n1,2\n");
  await assert.rejects(client.uploadTrace("idle.csv"), { code: Code.InvalidArgument, message: /action/ });
  await assert.rejects(client.uploadTrace("absent.csv"), { code: "ENOENT" });

  const stranger = new PolicyLens(undefined, { tls, apiKey: "" });
  await assert.rejects(stranger.models.listModels({}), { code: Code.Unauthenticated });
  stranger.close();
});
