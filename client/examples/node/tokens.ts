// Feeds or reads a named batchwire session, with generated stubs only.
//
//   node tokens.ts produce SESSION   sends each line of standard input, such as "5 6 7", as a sample
//   node tokens.ts consume SESSION   prints each padded batch as a line of JSON
//
// BATCHWIRE_ADDRESS names the server. A protected one also needs BATCHWIRE_TLS_CA and
// BATCHWIRE_TOKEN_FILE.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { create, fromBinary } from "@bufbuild/protobuf";
import { type Client, createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { type Batch, Dtype } from "./gen/batchwire/v1/data_pb.js";
import { BatchService } from "./gen/batchwire/v1/service_pb.js";
import * as pb from "./gen/batchwire/v1/session_pb.js";
import { SpecSchema } from "./gen/batchwire/v1/spec_pb.js";

type Stub = Client<typeof BatchService>;

const spec = create(SpecSchema, {
  strategy: { kind: { case: "pad", value: { lengths: "lengths" } } },
  batchSize: 4n,
});

function connect(): Stub {
  const { BATCHWIRE_TLS_CA: caFile, BATCHWIRE_TOKEN_FILE: tokenFile } = process.env;
  if (tokenFile && !caFile) throw new Error("a token needs TLS; set BATCHWIRE_TLS_CA");
  const address = process.env.BATCHWIRE_ADDRESS || "127.0.0.1:50051";
  const transport = createGrpcTransport({
    baseUrl: `${caFile ? "https" : "http"}://${address}`,
    nodeOptions: caFile ? { ca: readFileSync(caFile) } : {},
    interceptors: tokenFile ? [authorize(tokenFile)] : [],
  });
  return createClient(BatchService, transport);
}

/** Sends the last token of a file whose lines are TOKEN, NAME TOKEN or a comment. */
function authorize(tokenFile: string): Interceptor {
  const token = readFileSync(tokenFile, "utf8")
    .replace(/^\s*#.*/gm, "")
    .match(/\S+/g)
    ?.at(-1);
  return (next) => (request) => {
    request.header.set("authorization", `Bearer ${token ?? ""}`);
    return next(request);
  };
}

/**
 * Half-closes only after the last sample. Any other end fails the session, so that no consumer
 * takes a part of the input for all of it.
 */
async function produce(stub: Stub, join: pb.Join) {
  const welcomed = Promise.withResolvers<void>();
  async function* requests() {
    yield create(pb.ProduceRequestSchema, { kind: { case: "join", value: join } });
    await welcomed.promise;
    for await (const line of createInterface(process.stdin)) yield encode(line.match(/\S+/g) ?? []);
  }
  // The loop ends well only if the server has every sample.
  for await (const { kind } of stub.produce(requests())) {
    if (kind.case === "welcome") welcomed.resolve();
  }
}

/** Makes the sample {"tokens": int32[words.length]}. */
function encode(words: string[]) {
  const data = Buffer.alloc(4 * words.length);
  for (const [i, word] of words.entries()) data.writeInt32LE(Number(BigInt(word)), 4 * i);
  const field = {
    path: [{ kind: { case: "name" as const, value: "tokens" } }],
    dtype: Dtype.INT32,
    shape: [BigInt(words.length)],
  };
  return create(pb.ProduceRequestSchema, {
    kind: { case: "chunk", value: { fields: [field] } },
    buffers: [data],
  });
}

async function consume(stub: Stub, join: pb.Join) {
  async function* requests() {
    yield create(pb.ConsumeRequestSchema, { kind: { case: "join", value: join } });
  }
  // Only the status tells a session's end from its failure, so this reads past the summary.
  for await (const { kind, buffers } of joinFragments(stub.consume(requests()))) {
    if (kind.case === "batch") await printBatch(kind.value, buffers);
  }
}

async function* joinFragments(responses: AsyncIterable<pb.ConsumeResponse>) {
  let sizes: number[] = [];
  const pieces: Uint8Array[] = [];
  let missing = 0;
  for await (const response of responses) {
    if (response.kind.case === "fragments") {
      sizes = response.kind.value.sizes.map(Number);
      missing = sizes.reduce((sum, size) => sum + size);
    } else if (missing === 0) {
      yield response;
    } else {
      pieces.push(...response.buffers);
      for (const piece of response.buffers) missing -= piece.length;
      if (missing > 0) continue;
      const joined = Buffer.concat(pieces.splice(0));
      let end = 0;
      const [head, ...buffers] = sizes.map((size) => joined.subarray(end, (end += size)));
      yield { ...fromBinary(pb.ConsumeResponseSchema, head), buffers };
    }
  }
}

/** Copies the bytes of the batch's tensor of that name, as a typed array needs them aligned. */
function tensorBytes(batch: Batch, buffers: Uint8Array[], name: string, dtype: Dtype) {
  const field = batch.outputs
    .map((output) => output.field!)
    .find(({ path }) => path.length === 1 && path[0].kind.value === name);
  if (field?.dtype !== dtype) throw new Error(`the batch has no "${name}" of ${Dtype[dtype]}`);
  // An empty tensor may have no buffer.
  return new Uint8Array(field.shape.includes(0n) ? [] : buffers[field.buffer]).buffer;
}

/** Stands where a training step would. Typed arrays assume a little-endian machine. */
async function printBatch(batch: Batch, buffers: Uint8Array[]) {
  const tokens = new Int32Array(tensorBytes(batch, buffers, "tokens", Dtype.INT32));
  const lengths = new BigInt64Array(tensorBytes(batch, buffers, "lengths", Dtype.INT64));
  const width = tokens.length / lengths.length;
  const line = JSON.stringify({
    epoch: Number(batch.epoch),
    step: Number(batch.step),
    tokens: Array.from(lengths, (_, i) => [...tokens.subarray(i * width, (i + 1) * width)]),
    lengths: Array.from(lengths, Number),
  });
  if (!process.stdout.write(`${line}\n`)) await once(process.stdout, "drain");
}

try {
  const [role, name, ...rest] = process.argv.slice(2);
  if (!["produce", "consume"].includes(role) || !name || rest.length > 0) {
    throw new Error("usage: node tokens.ts produce|consume SESSION");
  }
  // Whoever comes first creates the session. With the same spec, the other joins it.
  const stub = connect();
  const { session } = await stub.createSession({ name, spec });
  const join = create(pb.JoinSchema, { session: session!.id });
  await (role === "produce" ? produce(stub, join) : consume(stub, join));
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
  process.stdin.destroy(); // A read that still waits would keep the process alive.
}
