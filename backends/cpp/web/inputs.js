const product = (shape) => shape.reduce((count, size) => count * size, 1);
const typeText = ({ type, shape }) => `${type}[${shape.map((size) => size ?? "?").join(", ")}]`;
// By its tag, since an array from another frame is no instance of this frame's classes.
const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1);

/** Gives the tensors in the ports' order, or throws with every fault. */
function checkedInputs(ports, inputs) {
  if (typeof inputs !== "object" || !inputs || ArrayBuffer.isView(inputs) || Array.isArray(inputs)) {
    throw new Error(`run takes an object with a key for each input; ${known(ports)}`);
  }
  const keys = ports.map(({ name, alias }) => (Object.hasOwn(inputs, name) || !alias ? name : alias));
  const faults = [
    ...ports.filter((_, i) => !Object.hasOwn(inputs, keys[i])).map(({ name }) => `input '${name}' is missing`),
    ...Object.keys(inputs).flatMap((key) => (keys.includes(key) ? [] : `'${key}' is no input`)),
  ];
  if (faults.length) throw new Error(`${faults.join("; ")}; ${known(ports)}`);
  const tensors = ports.map((port, i) => {
    try {
      return checkedTensor(port, inputs[keys[i]]);
    } catch (error) {
      faults.push(`input '${port.name}' ${error.message}`);
    }
  });
  if (faults.length) throw new Error(faults.join("; "));
  return tensors;
}

const known = (ports) => `the inputs are ${ports.map((port) => `'${port.name}' (${typeText(port)})`).join(", ") || "none"}`;

function checkedTensor(port, given) {
  if (given?.width !== undefined && given.shape === undefined) given = fromPicture(port, given);
  let { data, shape = port.shape } = ArrayBuffer.isView(given) || Array.isArray(given) ? { data: given } : (given ?? {});
  const Type = types[port.type][1];
  if (kindOf(data) === { uint8: "Uint8ClampedArray", float16: "Float16Array" }[port.type]) {
    data = new Type(data.buffer, data.byteOffset, data.length);
  }
  if (kindOf(data) !== Type.name) {
    throw new Error(`is ${port.type}, so its data must be a ${Type.name}, not ${kindOf(data)}`);
  }
  if (shape === port.shape && shape.includes(null)) throw new Error(`is ${typeText(port)}, so it needs a shape`);
  const fits = (size, axis) => Number.isInteger(size) && size >= 0 && size < 2 ** 31 && (port.shape[axis] ?? size) === size;
  if (!Array.isArray(shape) || shape.length !== port.shape.length || !Array.from(shape).every(fits)) {
    throw new Error(`must be ${typeText(port)}, not of shape [${[shape].flat().join(", ")}]`);
  }
  if (data.length !== product(shape)) {
    throw new Error(`has ${data.length} elements, but its shape [${shape.join(", ")}] needs ${product(shape)}`);
  }
  if (port.type === "bool" && data.some((byte) => byte > 1)) throw new Error("is bool, so it may hold only 0 and 1");
  return { data, shape };
}

/** An ImageData, as a frame in the port's format. */
function fromPicture(port, { data: rgba, width, height }) {
  if (!port.image) throw new Error("takes no ImageData; convert the model with --image-input");
  if (!/^Uint8(Clamped)?Array$/.test(kindOf(rgba)) || rgba.length !== 4 * width * height) {
    throw new Error(`is a picture of ${width} by ${height}, so its data must be ${4 * width * height} bytes of RGBA`);
  }
  const Type = port.type === "uint8" ? Uint8ClampedArray : Float32Array;
  const batched = (...shape) => (port.shape.length > shape.length ? [1, ...shape] : shape);
  if (port.image === "nv12") {
    if (width % 2 || height % 2) throw new Error(`is NV12, so its sides must be even, not ${width} and ${height}`);
    return { data: asNv12(rgba, width, height, Type), shape: batched(height * 1.5, width) };
  }
  const channels = port.shape.at(-1);
  const shape = batched(height, width, channels);
  if (channels === 4) return { data: port.type === "uint8" ? rgba : new Type(rgba), shape };
  const data = new Type(width * height * channels);
  for (let from = 0, to = 0; from < rgba.length; from += 4, to += channels) {
    if (channels === 1) data[to] = 0.299 * rgba[from] + 0.587 * rgba[from + 1] + 0.114 * rgba[from + 2];
    else (data[to] = rgba[from]), (data[to + 1] = rgba[from + 1]), (data[to + 2] = rgba[from + 2]);
  }
  return { data, shape };
}

/** By BT.601. */
function asNv12(rgba, width, height, Type) {
  const data = new Type(width * height * 1.5);
  const mix = (pixel, r, g, b) => r * rgba[4 * pixel] + g * rgba[4 * pixel + 1] + b * rgba[4 * pixel + 2];
  const mean = (at, r, g, b) =>
    (mix(at, r, g, b) + mix(at + 1, r, g, b) + mix(at + width, r, g, b) + mix(at + width + 1, r, g, b)) / 4;
  for (let pixel = 0; pixel < width * height; ++pixel) data[pixel] = 16 + mix(pixel, 0.257, 0.504, 0.098);
  for (let y = 0, to = width * height; y < height; y += 2) {
    for (let at = y * width; at < (y + 1) * width; at += 2) {
      data[to++] = 128 + mean(at, -0.148, -0.291, 0.439);
      data[to++] = 128 + mean(at, 0.439, -0.368, -0.071);
    }
  }
  return data;
}
