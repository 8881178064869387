// Needs a server with mutual TLS and a key. tests/packaging/test_node.py starts one, and runs this
// in a folder that has its certificates, frames of Pong and the Python SDK's logits for them.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http2";
import type { AddressInfo } from "node:net";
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

test("a vector environment gets each game's answer, and a bad frame fails only its own", async () => {
  const games = client.streamMany("pong", 2, { reasons: true });
  const actions = logits[0].length;
  const stack = (...some: number[]) => ({ ...frames[0], pixels: Buffer.concat(some.map((n) => frames[n].pixels)) });
  const last = frames.length - 1;
  for (let n = 0; n < last; n++) await games.explain(stack(n, n));
  await assert.rejects(games.explain(stack(0)), { code: Code.InvalidArgument });
  const step = await games.explain(stack(last, 0), { restarted: [false, true] });
  assertClose([...step.logits], [...logits[last], ...logits[0]]);
  assert.equal(step.actions[0], logits[last].indexOf(Math.max(...logits[last])));
  assert.equal(step.votes.length, (step.patchCounts[0] + step.patchCounts[1]) * actions);
  assert.ok(step.rest[1].reasons?.sentence);

  const mixed = await games.explain([Buffer.from("no PNG"), frames[1]]);
  assert.deepEqual([...mixed.errors.keys(), mixed.errors.get(0)?.code], [0, Code.InvalidArgument]);
  assertClose([...mixed.logits.subarray(actions)], logits[1]);
  await games.close();
});

test("a vector environment of an imported policy sends states and masks", async () => {
  const games = client.streamMany("linear", 2);
  const step = await games.explain({ features: [1, 2, 1, 2] }, { actionMasks: [[true, true], [true, false]] });
  assert.deepEqual([...step.logits.subarray(0, 2), ...step.actions], [1, 2, 1, 0]);
  await games.close();
});

test("a model of another environment takes frames of its own size", async () => {
  const frame = { height: 36, width: 48, pixels: readFileSync("orchard.rgb") };
  const stream = client.stream("picker");
  assertClose((await stream.explain(frame)).logits, JSON.parse(readFileSync("orchard.json", "utf8")));
  await stream.close();
});

test("a stateless call takes pixels or a PNG", async () => {
  assertClose((await client.explain("pong", frames)).logits, logits.at(-1)!);
  assertClose((await client.explain("pong", [readFileSync("0.png")], {}, { first: true })).logits, logits[0]);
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

test("a recorded stream is stored with its rewards", async () => {
  const stream = client.stream("pong", undefined, { record: { displayName: "from node" } });
  for (const [n, frame] of frames.entries()) {
    await stream.explain(frame);
    stream.report({ reward: n, terminated: n % 6 === 5 });
  }
  await stream.close();
  const trace = await client.summarizer.getTrace({ name: stream.trace });
  assert.deepEqual([trace.displayName, trace.stepCount, trace.episodeCount], ["from node", 12, 2]);
  assert.ok(trace.signals.includes("rewards"));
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

test("a frozen server is given up on, and a paused game is not", async () => {
  const hasty = new PolicyLens(undefined, { tls, timeoutMs: 3000 });
  const [stream, paused] = [hasty.stream("pong"), hasty.stream("pong")];
  await Promise.all([stream.explain(frames[0]), paused.explain(frames[0])]);
  const server = Number(readFileSync("server.pid", "utf8"));
  process.kill(server, "SIGSTOP");
  try {
    await Promise.all(
      [stream.explain(frames[1]), hasty.explain("pong", frames), hasty.models.listModels({})].map((call) =>
        assert.rejects(call, { code: Code.DeadlineExceeded }),
      ),
    );
    await assert.rejects(stream.explain(frames[1]), { code: Code.FailedPrecondition });
    await stream.close();
  } finally {
    process.kill(server, "SIGCONT");
  }
  assertClose((await paused.explain(frames[1])).logits, logits[1]);
  hasty.close();
});

test("only a call that changes nothing is tried again", async () => {
  let calls = 0;
  const flaky = createServer((_, response) => {
    calls += 1;
    response.writeHead(503).end();
  });
  await once(flaky.listen(0, "127.0.0.1"), "listening");
  const caller = new PolicyLens(`127.0.0.1:${(flaky.address() as AddressInfo).port}`);
  await assert.rejects(caller.models.getModel({ name: "pong" }), { code: Code.Unavailable });
  assert.equal(calls, 4);
  await assert.rejects(caller.models.deleteModel({ name: "pong" }), { code: Code.Unavailable });
  assert.equal(calls, 5);
  caller.close();
  flaky.close();
});
