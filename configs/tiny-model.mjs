#!/usr/bin/env node
/**
 * Writes a 14 MB Llama with random weights, so that llama.cpp can be tuned with no GPU and no download.
 * What it says is nonsense, but its batching, queueing and KV cache are real.
 *
 *   node configs/tiny-model.mjs [FILE]      FILE defaults to tiny.gguf beside this script
 */
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";

const WIDTH = 256;
const FEED_FORWARD = 704;
const BLOCKS = 4;
const HEADS = 4;
const CONTEXT = 8192;
const WORDS = 700;
/** Makes a token's embedding outweigh what the random blocks add to it. */
const EMBEDDING_SCALE = 30;

// Numbers fixed by version 3 of the GGUF format.
const ALIGNMENT = 32;
const VALUE = { uint32: 4, int32: 5, float32: 6, string: 8, array: 9 };
const TOKEN = { normal: 1, unknown: 2, control: 3, byte: 6 };
const TENSOR_F32 = 0;

const bytesOf = (array) => Buffer.from(array.buffer);
const u32 = (number) => bytesOf(Uint32Array.of(number));
const u64 = (number) => bytesOf(BigUint64Array.of(BigInt(number)));
const text = (string) => Buffer.concat([u64(Buffer.byteLength(string)), Buffer.from(string)]);
const aligned = (bytes) => Buffer.concat([bytes], Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT);
const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));

const whole = (number) => [u32(VALUE.uint32), u32(number)];
const real = (number) => [u32(VALUE.float32), bytesOf(Float32Array.of(number))];
const string = (value) => [u32(VALUE.string), text(value)];
const list = (type, items) => [u32(VALUE.array), u32(type), u64(items.length), ...items];

/** Special tokens, one token for each byte, then printable text. "▁" is SentencePiece's space. */
function vocabulary() {
  const letter = (i) => String.fromCharCode(97 + (i % 26));
  const word = (i) => `▁${i < 26 ? "" : letter(Math.floor(i / 26) - 1)}${letter(i)}`;
  const printable = ["▁", ...times(94, (i) => String.fromCharCode(33 + i)), ...times(WORDS, word)];
  return [
    ["<unk>", TOKEN.unknown],
    ["<s>", TOKEN.control],
    ["</s>", TOKEN.control],
    ...times(256, (i) => [`<0x${i.toString(16).toUpperCase().padStart(2, "0")}>`, TOKEN.byte]),
    ...printable.map((piece) => [piece, TOKEN.normal]),
  ];
}

let state = 1;
/** Uniform within ±0.03, from a Lehmer generator: every run writes the same file. */
function smallWeight() {
  state = (state * 48271) % 2147483647;
  return 0.06 * (state / 2147483647 - 0.5);
}

/** `fixed(row, column)` gives the weights that are not random. */
function matrix(name, columns, rows, fixed = () => undefined) {
  const weights = new Float32Array(columns * rows).map(
    (_, i) => fixed(Math.floor(i / columns), i % columns) ?? smallWeight(),
  );
  return { name, shape: [columns, rows], weights };
}

const norm = (name) => ({ name, shape: [WIDTH], weights: new Float32Array(WIDTH).fill(1) });

/**
 * A sampled byte token is invalid UTF-8, which llama-server answers with a 500. So channel 0 of the residual
 * stream is 1 for every token, no block writes to it, and the head uses it to rule out all but printable text.
 * A random head would repeat one token for ever, which the check of answers takes for a fault. So each row of
 * the head is the embedding of the token before it, and the model recites its vocabulary.
 */
function tensorsOf(tokens) {
  const sparesChannelZero = (row) => (row === 0 ? 0 : undefined);
  const block = (i) => [
    norm(`blk.${i}.attn_norm`),
    ...["q", "k", "v"].map((part) => matrix(`blk.${i}.attn_${part}`, WIDTH, WIDTH)),
    matrix(`blk.${i}.attn_output`, WIDTH, WIDTH, sparesChannelZero),
    norm(`blk.${i}.ffn_norm`),
    ...["gate", "up"].map((part) => matrix(`blk.${i}.ffn_${part}`, WIDTH, FEED_FORWARD)),
    matrix(`blk.${i}.ffn_down`, FEED_FORWARD, WIDTH, sparesChannelZero),
  ];
  const bias = (token) => (tokens[token][1] === TOKEN.normal ? 0 : -100);
  const embedding = matrix("token_embd", WIDTH, tokens.length, (_, channel) =>
    channel === 0 ? 1 : EMBEDDING_SCALE * smallWeight(),
  );
  const previous = (token) => (token > 0 && bias(token - 1) === 0 ? token - 1 : tokens.length - 1);
  const head = (token, channel) =>
    channel === 0 ? bias(token) : embedding.weights[previous(token) * WIDTH + channel] / EMBEDDING_SCALE;
  return [
    embedding,
    ...times(BLOCKS, block).flat(),
    norm("output_norm"),
    matrix("output", WIDTH, tokens.length, head),
  ];
}

function tinyModel() {
  const tokens = vocabulary();
  const metadata = Object.entries({
    "general.architecture": string("llama"),
    "general.name": string("tiny"),
    "llama.context_length": whole(CONTEXT),
    "llama.embedding_length": whole(WIDTH),
    "llama.block_count": whole(BLOCKS),
    "llama.feed_forward_length": whole(FEED_FORWARD),
    "llama.attention.head_count": whole(HEADS),
    "llama.attention.layer_norm_rms_epsilon": real(1e-5),
    "tokenizer.ggml.model": string("llama"),
    "tokenizer.ggml.tokens": list(
      VALUE.string,
      tokens.map(([piece]) => text(piece)),
    ),
    "tokenizer.ggml.token_type": list(
      VALUE.int32,
      tokens.map(([, type]) => u32(type)),
    ),
  });
  const tensors = tensorsOf(tokens);
  const header = [Buffer.from("GGUF"), u32(3), u64(tensors.length), u64(metadata.length)];
  for (const [key, value] of metadata) header.push(text(key), ...value);
  const data = [];
  let offset = 0;
  for (const { name, shape, weights } of tensors) {
    header.push(text(`${name}.weight`), u32(shape.length), ...shape.map(u64), u32(TENSOR_F32), u64(offset));
    data.push(aligned(bytesOf(weights)));
    offset += data.at(-1).length;
  }
  return Buffer.concat([aligned(Buffer.concat(header)), ...data]);
}

const file = process.argv[2] ?? fileURLToPath(new URL("tiny.gguf", import.meta.url));
mkdirSync(dirname(file), { recursive: true });
writeFileSync(file, tinyModel());
console.log(`Wrote ${file}`);
