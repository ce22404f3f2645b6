// Serves a model to Python, with the messages of child_server.cpp. Arguments: the ES module, the .wasm, the weights and
// the number of threads. Two more requests: -2 profiles the next run, and -3 gets the last run's times as JSON.
import { readSync } from "node:fs";
import { pathToFileURL } from "node:url";

const arrays = { float32: Float32Array, float64: Float64Array, int8: Int8Array, uint8: Uint8Array, bool: Uint8Array };
Object.assign(arrays, { int16: Int16Array, uint16: Uint16Array, float16: Uint16Array, bfloat16: Uint16Array });
Object.assign(arrays, { int32: Int32Array, uint32: Uint32Array, int64: BigInt64Array, uint64: BigUint64Array });

// process.exit() can deadlock with the engine's compiler threads, as in Node 26, so the script runs to its end.
const closed = Symbol("the end of the requests");

function receive(length) {
  const bytes = new Uint8Array(length);
  for (let done = 0, more; done < length; done += more) {
    if (!(more = readSync(0, bytes, done, length - done))) throw closed;
  }
  return bytes.buffer;
}

const reply = [];
const send = ({ buffer, byteOffset, byteLength }) => reply.push(new Uint8Array(buffer, byteOffset, byteLength));
const flush = () => new Promise((resolve) => process.stdout.write(Buffer.concat(reply.splice(0)), resolve));
const number = () => Number(new BigInt64Array(receive(8))[0]);
const sendNumbers = (...numbers) => send(BigInt64Array.from(numbers, BigInt));
const sendSized = (data) => (sendNumbers(data.byteLength), send(data));
const sendText = (text) => sendSized(Buffer.from(text));

let model;
let [isProfiled, times] = [false, {}];

function run({ name, inputs: inputPorts, outputs: outputPorts }) {
  receive(16);
  const tensors = inputPorts.map((port) => {
    number();
    const shape = Array.from({ length: number() }, number);
    return [port.name, { shape, data: new arrays[port.type](receive(number())) }];
  });
  const inputs = Object.fromEntries(tensors);
  let outputs;
  try {
    const start = performance.now();
    if (isProfiled) times = Object.fromEntries(model.profile(inputs, name));
    else [outputs, times] = [model.run(inputs, name), performance.now() - start];
  } catch (error) {
    return sendText(error.message);
  } finally {
    isProfiled = false;
  }
  sendText("");
  for (const port of outputPorts) {
    const { data, shape } = outputs?.[port.name] ?? { data: new Uint8Array(), shape: port.shape.map(() => 0) };
    sendNumbers(0, shape.length, ...shape);
    sendSized(data);
  }
}

async function serve() {
  for (sendText(""); ; ) {
    await flush();
    const request = number();
    if (request >= 0) {
      run(model.signatures[request]);
      continue;
    }
    if (request === -1) model.reset();
    isProfiled = request === -2;
    sendText("");
    if (request === -3) sendText(JSON.stringify(times));
  }
}

const [module, wasm, weights, threads] = process.argv.slice(2);
try {
  model = await (await import(pathToFileURL(module))).load({ wasm, weights, threads: Number(threads) });
} catch (error) {
  sendText(error.message);
  await flush();
  process.exitCode = 1;
}
try {
  if (model) await serve();
} catch (error) {
  if (error !== closed) throw error;
} finally {
  model?.free();
}
