// For the model of test_module.py. The argument is its last output's name.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { load } from "./net.mjs";

const x = { data: Float32Array.of(1, 2, 3, 4), shape: [2, 2] };
const picture = { data: Uint8ClampedArray.of(1, 2, 3, 255, 4, 5, 6, 255), width: 2, height: 1 };
const inputs = { x, index: BigInt64Array.of(1n), picture };
const total = (model) => [...model.run(inputs).next.data];

test("outputs have data and a shape, and outlive the next run", async () => {
  const model = await load({ threads: 2 });
  const outputs = model.run(inputs);
  model.run({ ...inputs, x: { data: new Float32Array(2e6), shape: [1e6, 2] } });
  assert.equal(model.threads, 2);
  assert.deepEqual(outputs.y, { data: Float32Array.of(3, 4), shape: [1, 2] });
  assert.deepEqual(outputs[process.argv[2]], { data: Float32Array.of(-1, -4, -2, -5, -3, -6), shape: [1, 3, 1, 2] });
});

test("each model has its own state, until it is reset", async () => {
  const [one, other] = [await load(), await load({ threads: 1 })];
  assert.deepEqual([total(one), total(one), total(other)], [[3, 4], [6, 8], [3, 4]]);
  one.reset();
  assert.deepEqual(total(one), [3, 4]);
});

test("a wrong input names its cause and changes nothing", async () => {
  const model = await load();
  const wrong = [
    [undefined, /takes an object/],
    [{ x, picture, z: x }, /'index' is missing; 'z' is no input/],
    [{ ...inputs, x: null, index: [1] }, /'x' .* Float32Array.*'index' .* BigInt64Array, not Array/],
    [{ ...inputs, x: x.data }, /needs a shape/],
    [{ ...inputs, x: { ...x, shape: [4] } }, /must be float32\[\?, 2\], not of shape \[4\]/],
    [{ ...inputs, x: { ...x, shape: [-1, 2] } }, /must be float32/],
    [{ ...inputs, x: { ...x, shape: [3, 2] } }, /has 4 elements.*needs 6/],
    [{ ...inputs, x: picture }, /--image-input/],
    [{ ...inputs, picture: { ...picture, width: 3 } }, /12 bytes/],
  ];
  for (const [given, message] of wrong) assert.throws(() => model.run(given), { name: "Error", message });
  // Each failure inside must give its stack back.
  for (let i = 0; i < 20000; ++i) assert.throws(() => model.run({ ...inputs, index: BigInt64Array.of(7n) }), /index/);
  assert.throws(() => model.run(inputs, "other"), /no signature 'other'/);
  assert.deepEqual(total(model), [3, 4]);
});

test("a failed load names its cause", async () => {
  const weights = readFileSync("net.weights");
  await assert.rejects(load({ weights: "missing" }), /cannot load the weights from missing: ENOENT/);
  await assert.rejects(load({ wasm: "net.h" }), /cannot compile the model's code from net.h/);
  await assert.rejects(load({ weights: weights.subarray(0, -1), threads: 2 }), /truncated/);
  await assert.rejects(load({ weights: readFileSync("net.h") }), /not nn2code weights/);
  await assert.rejects(load({ threads: -1 }), /threads must be/);
  assert.deepEqual(total(await load({ weights, wasm: readFileSync("net.wasm") })), [3, 4]);
});

test("a freed model says so", async () => {
  const model = await load({ threads: 3 });
  model.free();
  model.free();
  assert.throws(() => model.run(inputs), /freed/);
});

test("it works in a worker", async () => {
  const code = `const { parentPort, workerData } = require("node:worker_threads");
    import("./net.mjs").then(async ({ load }) => parentPort.postMessage((await load({ threads: 2 })).run(workerData).y))`;
  const worker = new Worker(code, { eval: true, workerData: inputs });
  const y = await new Promise((resolve, reject) => worker.on("message", resolve).on("error", reject));
  assert.deepEqual([...y.data], [3, 4]);
});
