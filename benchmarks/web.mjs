// For web.py. "both" times the two engines in turns; "ours" and "peer" time one from its import to a first result.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [mode, job] = [process.argv[2], JSON.parse(process.argv[3])];
const arrays = { float32: Float32Array, int64: BigInt64Array, int32: Int32Array, uint8: Uint8Array, int8: Int8Array };
const inputs = (make) =>
  Object.fromEntries(
    Object.entries(job.inputs).map(([name, { file, type, shape }]) => {
      return [name, make(type, new arrays[type](new Uint8Array(readFileSync(file)).buffer), shape)];
    }),
  );

async function ours() {
  const { load } = await import(pathToFileURL(`${job.folder}/net.mjs`));
  const model = await load({ wasm: job.wasm, threads: job.threads });
  const feeds = inputs((_, data, shape) => ({ data, shape }));
  return () => model.run(feeds);
}

async function peer() {
  const ort = await import(pathToFileURL(`${job.peer}/ort.node.min.mjs`));
  ort.env.wasm.numThreads = job.threads;
  const session = await ort.InferenceSession.create(readFileSync(job.onnx), { logSeverityLevel: 3 });
  const feeds = inputs((type, data, shape) => new ort.Tensor(type, data, shape));
  return () => session.run(feeds);
}

async function medianTime(run, milliseconds) {
  const times = [];
  for (const end = performance.now() + milliseconds; times.length < 3 || performance.now() < end; ) {
    const start = performance.now();
    await run();
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

if (mode === "both") {
  const [runs, best] = [[await ours(), await peer()], [Infinity, Infinity]];
  for (const run of runs) await medianTime(run, 500); // the engine optimises what it has seen run
  for (let round = 0; round < job.rounds; ++round) {
    for (const [i, run] of runs.entries()) best[i] = Math.min(best[i], await medianTime(run, 100));
  }
  console.log(JSON.stringify(best));
} else {
  const start = performance.now();
  await (await { ours, peer }[mode]())();
  console.log(performance.now() - start);
}
