// Each type's number in the C interface, and its array. 16-bit floats are given by their bits.
const types = {
  float32: [1, Float32Array],
  uint8: [2, Uint8Array],
  int8: [3, Int8Array],
  uint16: [4, Uint16Array],
  int16: [5, Int16Array],
  int32: [6, Int32Array],
  int64: [7, BigInt64Array],
  bool: [9, Uint8Array],
  float16: [10, Uint16Array],
  float64: [11, Float64Array],
  uint32: [12, Uint32Array],
  uint64: [13, BigUint64Array],
  bfloat16: [16, Uint16Array],
};
const tensorWords = 6;
const optionsWords = 8;
const stackBytes = 1 << 20;
const mostThreads = 64;
const mostDefaultThreads = 4;
const isNode = typeof process === "object" && Boolean(process.versions?.node) && process.type !== "renderer";
const abandoned = Symbol("a failure in the model");

// Bundlers are to leave Node's own modules alone.
const fromNode = (module) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${module}`);

/** Whether the engine takes a function that applies this instruction to a vector. */
function knows(...opcode) {
  const body = [0, 0x20, 0, ...opcode, 0x0b];
  const head = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, 1, 6, 1, 0x60, 1, 0x7b, 1, 0x7b, 3, 2, 1, 0];
  return WebAssembly.validate(Uint8Array.of(...head, 10, body.length + 2, 1, body.length, ...body));
}

const hasRelaxedSimd = () => knows(0xfd, 0x81, 0x02);

async function download(source, what) {
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source?.byteLength !== undefined) return new Uint8Array(source);
  try {
    if (isNode && !/^(https?|data|blob):/.test(source)) {
      return await (await fromNode("fs/promises")).readFile(/^file:/.test(source) ? new URL(source) : source);
    }
    const response = await fetch(source);
    if (!response.ok) throw new Error(`status ${response.status} ${response.statusText}`.trim());
    return new Uint8Array(await response.arrayBuffer());
  } catch (cause) {
    throw new Error(`cannot load ${what} from ${source}: ${cause.message}`, { cause });
  }
}

/** A module must say whether its memory is shared. That is one bit of its import, so one file serves both ways. */
function withSharing(file, isShared) {
  const bytes = new Uint8Array(file);
  const imported = [..."\x03env\x06memory\x02\x01"].map((letter) => letter.charCodeAt(0));
  const start = bytes.findIndex((_, at) => imported.every((byte, i) => bytes[at + i] === byte));
  if (start < 0) throw new Error("it is not a module that this folder builds");
  let at = start + imported.length;
  if (isShared) bytes[at - 1] |= 2;
  let pages = 0;
  for (let shift = 0; !shift || bytes[at - 1] & 128; shift += 7) pages |= (bytes[at++] & 127) << shift;
  return { bytes, pages };
}

function newMemory(initial, shared) {
  for (let maximum = 65536; ; maximum /= 2) {
    try {
      return new WebAssembly.Memory({ initial, maximum, shared });
    } catch (error) {
      if (maximum < 2 * initial) throw error; // a phone may not set 4 GB aside
    }
  }
}

/** Workers get this as text, so it refers to nothing outside. */
function instantiate(module, memory, own) {
  const imports = { env: { memory } };
  for (const { module: from, name, kind } of WebAssembly.Module.imports(module)) {
    if (kind !== "function") continue;
    const missing = () => {
      throw new Error(`the model called ${name}, which it does not have`);
    };
    (imports[from] ??= {})[name] = own[name] ?? (name === "emscripten_notify_memory_growth" ? () => {} : missing);
  }
  return WebAssembly.instantiate(module, imports);
}

/** A worker's whole life: it gets the module, and then its stack. */
function work(port, instantiate) {
  let wasm;
  port.onmessage = async ({ data: { module, memory, stack, thread } }) => {
    if (wasm) {
      wasm.set_stack(stack);
      wasm.serve(thread);
    }
    try {
      wasm = (await instantiate(module, memory, {})).exports;
    } finally {
      port.postMessage(Boolean(wasm));
    }
  };
}

/** Gives null where the page forbids workers. */
async function startWorker(module, memory) {
  let worker, url;
  try {
    const port = isNode ? "import('node:worker_threads').then((m) => m.parentPort)" : "Promise.resolve(self)";
    const code = `${port}.then((port) => (${work})(port, ${instantiate}))`;
    worker = isNode
      ? new (await fromNode("worker_threads")).Worker(code, { eval: true })
      : new Worker((url = URL.createObjectURL(new Blob([code], { type: "text/javascript" }))));
    await new Promise((resolve, reject) => {
      const answer = (isReady) => (isReady ? resolve() : reject());
      if (isNode) worker.once("message", answer).on("error", reject);
      else Object.assign(worker, { onmessage: ({ data }) => answer(data), onerror: reject });
      worker.postMessage({ module, memory });
    });
    worker.unref?.();
    return worker;
  } catch {
    worker?.terminate();
    return null;
  } finally {
    if (url) URL.revokeObjectURL(url);
  }
}

async function threadCount(wanted = 0) {
  if (!Number.isInteger(wanted) || wanted < 0 || wanted > mostThreads) {
    throw new Error(`threads must be a whole number from 0 to ${mostThreads}, not ${wanted}`);
  }
  if (!isNode && !globalThis.crossOriginIsolated) return 1;
  if (wanted) return wanted;
  const cores = isNode ? (await fromNode("os")).availableParallelism?.() : navigator.hardwareConcurrency;
  return Math.min(cores || 1, mostDefaultThreads);
}

const stop = (workers) => workers.forEach((worker) => worker.terminate());
const forgotten = new FinalizationRegistry(stop);

export async function load(options = {}) {
  if (!knows(0xfd, 0x4d)) throw new Error("this JavaScript engine lacks WebAssembly's SIMD");
  const threads = await threadCount(options.threads);
  const source = options.wasm ?? (hasRelaxedBuild && hasRelaxedSimd() ? files.relaxed() : files.wasm());
  const compiling = download(source, "the model's code").then(async (file) => {
    try {
      const { bytes, pages } = withSharing(file, threads > 1);
      return [await WebAssembly.compile(bytes), newMemory(pages, threads > 1)];
    } catch (cause) {
      const what = source.byteLength === undefined ? source : "the given bytes";
      throw new Error(`cannot compile the model's code from ${what}: ${cause.message}`, { cause });
    }
  });
  const [[module, memory], weights] = await Promise.all([
    compiling,
    download(options.weights ?? files.weights(), "the weights"),
  ]);
  // Each instance writes the module's data into the memory, so all are made before any runs.
  const starting = Array.from({ length: threads - 1 }, () => startWorker(module, memory));
  const workers = (await Promise.all(starting)).filter(Boolean);
  try {
    const machine = new Machine(memory);
    await machine.start(module, weights, workers);
    return new Model(machine, workers);
  } catch (error) {
    stop(workers);
    throw error;
  }
}

/** The C interface, in one instance of the module. */
class Machine {
  marks = [];
  #memory;
  #wasm;
  #handle;
  #block = { at: 0, bytes: 0 };
  #view = new Uint32Array();

  constructor(memory) {
    this.#memory = memory;
  }

  async start(module, weights, workers) {
    const own = {
      guard: (work, argument) => this.#guard(work, argument),
      abandon: () => {
        throw abandoned;
      },
      mark: (_, layer) => this.marks.push([performance.now(), layer >>> 0]),
    };
    this.#wasm = (await instantiate(module, this.#memory, own)).exports;
    if (!this.#wasm[`${description.name}_create`]) throw new Error("the .wasm file belongs to another model");
    this.#wasm._initialize();
    const at = this.#allocate(weights.length || 1);
    new Uint8Array(this.#memory.buffer).set(weights, at);
    const options = this.#room(4 * optionsWords + 4);
    this.#words.set([4 * optionsWords, workers.length + 1, 0, at, weights.length, 0, 0, 0], options / 4);
    this.#check(this.#wasm[`${description.name}_create`](options, options + 4 * optionsWords));
    this.#handle = this.#words[options / 4 + optionsWords];
    workers.forEach((worker, i) => worker.postMessage({ stack: this.#allocate(stackBytes) + stackBytes, thread: i + 1 }));
  }

  call(verb, ...more) {
    return this.#wasm[`${description.name}_${verb}`](this.#handle, ...more);
  }

  observe(isOn) {
    this.marks = [];
    this.call("observe", isOn ? this.#wasm.observer() : 0, 0);
  }

  run(index, inputs) {
    const { inputs: inputPorts, outputs: outputPorts } = description.signatures[index];
    const padded = (bytes) => Math.ceil(bytes / 64) * 64;
    const head = padded(4 * tensorWords * (inputs.length + outputPorts.length));
    const bytes = inputs.reduce((sum, { data, shape }) => sum + padded(8 * shape.length) + padded(data.byteLength), head);
    const first = this.#room(bytes + 64);
    const words = this.#words.fill(0, first / 4, (first + head) / 4);
    let free = first + head;
    inputs.forEach(({ data, shape }, i) => {
      const [number, Type] = types[inputPorts[i].type];
      const at = free + padded(8 * shape.length);
      shape.forEach((size, axis) => words.set([size, 0], free / 4 + 2 * axis));
      new Type(words.buffer, at, data.length).set(data);
      words.set([at, number, shape.length, free], first / 4 + tensorWords * i);
      free = at + padded(data.byteLength);
    });
    const results = first + 4 * tensorWords * inputs.length;
    this.#check(this.call("run", index, first, results));
    return outputPorts.map((port, i) => {
      const words = this.#words;
      const [at, , rank, sizes] = words.subarray(results / 4 + tensorWords * i);
      const shape = Array.from({ length: rank }, (_, axis) => words[sizes / 4 + 2 * axis]);
      return { data: new types[port.type][1](words.buffer, at, product(shape)).slice(), shape };
    });
  }

  text(at) {
    const bytes = new Uint8Array(this.#memory.buffer, at);
    return new TextDecoder().decode(bytes.slice(0, bytes.indexOf(0)));
  }

  /** Any call may grow the memory, which leaves older views behind. */
  get #words() {
    if (this.#view.buffer !== this.#memory.buffer) this.#view = new Uint32Array(this.#memory.buffer);
    return this.#view;
  }

  #guard(work, argument) {
    const stack = this.#wasm.get_stack();
    try {
      this.#wasm.invoke(work, argument);
      return true;
    } catch (error) {
      this.#wasm.set_stack(stack);
      if (error !== abandoned) throw error;
      return false;
    }
  }

  #check(status) {
    if (status) throw new Error(this.text(this.#wasm[`${description.name}_error`]() >>> 0));
  }

  #allocate(bytes) {
    const at = bytes < 2 ** 32 ? this.#wasm.allocate(bytes) >>> 0 : 0;
    if (!at) throw new Error(`cannot allocate ${bytes} bytes`);
    return at;
  }

  /** The one block that holds a call's arguments. */
  #room(bytes) {
    if (bytes > this.#block.bytes) {
      this.#wasm.release(this.#block.at);
      this.#block = { at: 0, bytes: 0 };
      this.#block = { at: this.#allocate(bytes), bytes };
    }
    return this.#block.at;
  }
}

class Model {
  #machine;
  #workers;

  constructor(machine, workers) {
    this.#machine = machine;
    this.#workers = workers;
    this.threads = workers.length + 1;
    this.signatures = structuredClone(description.signatures);
    forgotten.register(this, workers, this);
  }

  run(inputs, signature) {
    const machine = this.#alive();
    const index = signatureIndex(signature);
    const ports = description.signatures[index];
    const outputs = machine.run(index, checkedInputs(ports.inputs, inputs));
    return Object.fromEntries(ports.outputs.map((port, i) => [port.name, outputs[i]]));
  }

  profile(inputs, signature) {
    const machine = this.#alive();
    machine.observe(true);
    try {
      this.run(inputs, signature);
      const times = new Map();
      machine.marks.slice(0, -1).forEach(([start, layer], i) => {
        const label = machine.text(layer);
        times.set(label, (times.get(label) ?? 0) + machine.marks[i + 1][0] - start);
      });
      return times;
    } finally {
      machine.observe(false);
    }
  }

  reset() {
    this.#alive().call("reset");
  }

  /** The memory is the model's own, so it goes with the last reference to it. */
  free() {
    forgotten.unregister(this);
    stop(this.#workers.splice(0));
    this.#machine = null;
  }

  #alive() {
    if (!this.#machine) throw new Error("the model has been freed; load it again");
    return this.#machine;
  }
}

if (Symbol.dispose) Model.prototype[Symbol.dispose] = Model.prototype.free;

function signatureIndex(name) {
  const names = description.signatures.map((signature) => signature.name);
  if (name === undefined || names.includes(name)) return Math.max(names.indexOf(name), 0);
  throw new Error(`the model has no signature '${name}'; its signatures are '${names.join("', '")}'`);
}
