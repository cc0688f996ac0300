// onnxruntime-web's WebAssembly build, served by the protocol of docs/elsewhere.md.
// Arguments: the folder to find the package from, and a graph optimisation level.
"use strict";
const path = require("node:path");
const { createRequire } = require("node:module");

const [folder, graphOptimizationLevel] = process.argv.slice(2);
console.log = console.info = console.error; // stdout is for replies

const ARRAYS = {
  bool: Uint8Array, int4: Uint8Array, uint4: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  float16: globalThis.Float16Array ?? Uint16Array, float32: Float32Array, float64: Float64Array,
};

const chunks = process.stdin[Symbol.asyncIterator]();
let unread = Buffer.alloc(0);

async function readBytes(size) {
  const bytes = Buffer.alloc(size); // never pooled, so a typed array can take its whole buffer
  for (let filled = 0; filled < size; ) {
    if (!unread.length) unread = (await chunks.next()).value ?? process.exit(0);
    const copied = unread.copy(bytes, filled);
    unread = unread.subarray(copied);
    filled += copied;
  }
  return bytes;
}

async function readField() {
  let line = "";
  for (let next; (next = String(await readBytes(1))) !== "\n"; ) line += next;
  const [word, size = 0, ...args] = line.split(" ");
  return { word, args, data: await readBytes(Number(size)) };
}

// Only tensors are sent here, so the first `end` is the message's own.
async function readMessage() {
  const fields = [];
  for (let next; (next = await readField()).word !== "end"; ) fields.push(next);
  return fields;
}

function field(word, data = "", ...args) {
  const bytes = Buffer.from(data);
  return Buffer.concat([Buffer.from(`${[word, bytes.length, ...args].join(" ")}\n`), bytes]);
}

function reply(fields) {
  process.stdout.write(Buffer.concat([...fields, Buffer.from("end\n")]));
}

let ort, session, inputNames, outputNames;

// Takes its fields off the front of the list.
function takeTensor(fields) {
  const { args: [type, ...sizes], data } = fields.shift();
  const dims = sizes.map(Number);
  if (type !== "string") return new ort.Tensor(type, new ARRAYS[type](data.buffer), dims);
  const strings = fields.splice(0, dims.reduce((a, b) => a * b, 1));
  return new ort.Tensor(type, strings.map((string) => string.data.toString()), dims);
}

function fieldsOf({ type, dims, data }) {
  if (type === "string") return [field("tensor", "", type, ...dims), ...data.map((s) => field("string", s))];
  return [field("tensor", new Uint8Array(data.buffer, data.byteOffset, data.byteLength), type, ...dims)];
}

const REQUESTS = {
  async open(fields) {
    try {
      ort = createRequire(path.resolve(folder, "index.js"))("onnxruntime-web");
    } catch (error) {
      if (error.code !== "MODULE_NOT_FOUND") throw error;
      const way = "Run 'npm install onnxruntime-web' there, or set NODE_PATH";
      return [field("opcheck:unavailable", `node finds no onnxruntime-web from ${path.resolve(folder)}. ${way}`)];
    }
    ort.env.wasm.numThreads = Number(fields.find(({ word }) => word === "threads")?.args[0] ?? 1);
    ort.env.logLevel = "fatal"; // every error also arrives as an exception
    const versions = [`onnxruntime-web=${ort.env.versions.web}`, `node=${process.versions.node}`];
    return [field("opcheck:ready", "", 1), ...versions.map((version) => field("version", version))];
  },

  async prepare(fields) {
    await this.release();
    const texts = (wanted) => fields.filter(({ word }) => word === wanted).map(({ data }) => data.toString());
    [inputNames, outputNames] = [texts("input"), texts("output")];
    const options = { executionProviders: ["wasm"], graphOptimizationLevel, logSeverityLevel: 4 };
    session = await ort.InferenceSession.create(fields.find(({ word }) => word === "model").data, options);
    return [field("opcheck:ok")];
  },

  async run(fields) {
    const outputs = await session.run(Object.fromEntries(inputNames.map((name) => [name, takeTensor(fields)])));
    return [field("opcheck:ok"), ...outputNames.flatMap((name) => fieldsOf(outputs[name]))];
  },

  async release() {
    const held = session;
    session = undefined;
    await held?.release();
    return [field("opcheck:ok")];
  },
};

async function serve() {
  for (;;) {
    const [{ word }, ...fields] = await readMessage();
    try {
      reply(await REQUESTS[word](fields));
    } catch (error) {
      const message = String(error?.message ?? error);
      // A trap is WebAssembly's segfault or abort, and leaves its memory in any state.
      const isTrap = error instanceof WebAssembly.RuntimeError;
      reply(isTrap ? [field("opcheck:crash", message), field("restart")] : [field("opcheck:error", message)]);
    }
  }
}

serve();
