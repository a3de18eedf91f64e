#!/usr/bin/env node
/**
 * A server that speaks vLLM's protocol with known timings, and fails in the ways that real ones do.
 * Import `startTestServer`, or run this file: each option is a flag (`ttftMs` is `--ttft-ms`), other flags
 * are ignored, and `--port 0` picks a free port, which the last start-up line states.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { realpathSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { greedyTokens, logprobsOf } from "./greedy-model.mjs";
import { createEngine } from "./test-server-engine.mjs";

const DEFAULTS = {
  host: "127.0.0.1",
  port: 0,
  model: "test-model",
  /** Answers to any model name, as llama.cpp does. */
  anyModel: false,
  /** The weights behind the model's name, in /v1/models. */
  root: "",
  version: "0.25.0",
  apiKey: "",
  maxModelLen: 32768,
  kvCapacityTokens: 160000,

  /** Requests beyond these slots wait their turn. */
  maxNumSeqs: 1024,
  /** The first token comes ttftMs + prefillMsPerToken × uncached prompt tokens after a slot is free. */
  ttftMs: 20,
  prefillMsPerToken: 0,
  /** Each further token takes tpotMs + tpotMsPerSeq × other running requests. */
  tpotMs: 2,
  tpotMsPerSeq: 0,
  /** Prefills run one at a time, and stall every stream meanwhile. */
  prefillBlocks: false,

  /** 0 makes each word a token; otherwise, this many characters. */
  charsPerToken: 0,
  tokensPerChunk: 1,
  /** So many tokens are held back, and sent as the first chunk. */
  firstChunkTokens: 1,
  /** Holds every event back until the last, as a buffering proxy does. */
  buffered: false,
  /** Keeps only the start of a longer prompt, and says so in `usage`. */
  maxPromptTokens: Number.POSITIVE_INFINITY,
  /** Cuts outputs short without an error. */
  maxOutputTokens: Number.POSITIVE_INFINITY,
  /** The field of a chat delta that holds the text: `content`, `reasoning` or `reasoning_content`. */
  deltaField: "content",
  /** So many leading tokens have empty text. */
  emptyTokens: 0,
  /** Completions open with an empty chunk that holds no token. Chat always opens with its role. */
  preamble: false,
  /** What that chunk holds, as the space with which a gateway keeps a connection open. Chat then sends it too. */
  preambleText: "",
  /** Sends each event in two packets, cut inside a character. */
  splitEvents: false,
  noUsage: false,
  noFinishReason: false,
  /** So many resets of the cache fail before one succeeds. */
  resetRefusals: 0,
  /** Only the completion routes exist, as on a prefill/decode proxy. */
  bare: false,
  /** Refuses `ignore_eos`, as strict gateways do. */
  strict: false,

  /** At temperature 0 replies come from greedy-model.mjs, which lists the ways in which they may be wrong. */
  answers: "",
  answersSeed: 0,
  /** They are wrong only for a prompt that was seen before, or only with so many requests in flight. */
  wrongWhenCached: false,
  wrongFromBatch: 0,
  noLogprobs: false,

  /** `429`, `500`, `reset`, `hang`, `cut`, `end-early`, `stream-error`, `error-event`, `early-done`, `early-stop` or `slow`. */
  fault: "",
  /** Past the first faultAfter requests, the fault hits the last faultBurst of every faultEvery. */
  faultAfter: 0,
  faultEvery: 1,
  faultBurst: 1,
  /** What the `slow` fault adds to the time to first token. */
  slowMs: 1000,
};

/** Only for the program. */
const PROCESS_DEFAULTS = {
  servedModelName: "",
  startupMs: 0,
  /** Prints this line in place of listening, and exits with 1. */
  failStart: "",
  /** Prints crashMessage and exits with 1 on receiving this request, counted from 1. */
  crashAfter: 0,
  crashMessage: "torch.OutOfMemoryError: CUDA out of memory.",
  ignoreSigterm: false,
  /** Starts a worker that ignores SIGTERM, and writes its process id to this file. */
  stubbornChild: "",
};

const TOKEN = " café";
/** Tokens that the chat template adds to a prompt. */
const CHAT_TEMPLATE = ["<user>", "<end>", "<assistant>"];

/**
 * Gives `{ url, options, requests, paths, stats, close }`. Changes to `options` apply at once. `requests` lists
 * the completion requests, with their bodies; `onRequest` takes the place of that list. `moreMetrics` gives further
 * lines for /metrics, and `tls` is a key and a certificate.
 */
export async function startTestServer({ onRequest, moreMetrics = () => "", tls, ...given } = {}) {
  const options = { ...DEFAULTS, ...given };
  const engine = createEngine(options);
  const [requests, paths] = [[], new Set()];
  let received = 0;
  const answered = new Set();

  function greedyReply({ prompt, messages }, count) {
    const text = prompt ?? messages.map(({ content }) => content).join(" ");
    const isWrong =
      (!options.wrongWhenCached || answered.has(text)) && engine.stats.inFlight >= options.wrongFromBatch;
    answered.add(text);
    return greedyTokens(text, count, isWrong ? { answers: options.answers, seed: options.answersSeed } : {});
  }

  function tokenize({ prompt, messages }) {
    if (Array.isArray(prompt)) return prompt;
    const text = prompt ?? messages.map(({ content }) => content).join(" ");
    const token = options.charsPerToken ? new RegExp(`.{1,${options.charsPerToken}}`, "gs") : /\S+/g;
    return [...(text.match(token) ?? []), ...(messages ? CHAT_TEMPLATE : [])];
  }

  function complete(body, response, receivedMs) {
    const tokens = tokenize(body).slice(0, options.maxPromptTokens);
    const maxTokens = body.max_completion_tokens ?? body.max_tokens ?? 16;
    const record = { number: ++received, receivedMs, promptTokens: tokens.length, maxTokens, body };
    if (onRequest) onRequest(record);
    else requests.push(record);
    if (!options.anyModel && body.model !== options.model)
      return refuse(response, 404, `The model \`${body.model}\` does not exist.`);
    if (options.strict && "ignore_eos" in body) return refuse(response, 400, "Unknown field: ignore_eos");
    if (tokens.length + maxTokens > options.maxModelLen)
      return refuse(response, 400, `This model's maximum context length is ${options.maxModelLen} tokens.`);

    const place = record.number - options.faultAfter - 1;
    const isHit = place >= 0 && place % options.faultEvery >= options.faultEvery - options.faultBurst;
    const fault = isHit ? String(options.fault) : "";
    if (fault === "429" || fault === "500") return refuse(response, Number(fault), `Fault ${fault}`);
    if (fault === "reset") return response.socket.resetAndDestroy();
    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
    if (fault === "hang") return;

    const outputTokens = Math.min(
      fault === "early-stop" ? Math.ceil(maxTokens / 2) : maxTokens,
      options.maxOutputTokens,
    );
    const greedy = body.temperature === 0 ? greedyReply(body, outputTokens) : undefined;
    const onToken = streamTo(
      response,
      { body, greedy, fault, promptTokens: tokens.length, outputTokens },
      options,
    );
    const extraMs = fault === "slow" ? options.slowMs : 0;
    response.on("close", engine.submit({ tokens, outputTokens, receivedMs, extraMs, onToken }));
  }

  async function route(request, response) {
    const receivedMs = performance.now();
    const [path] = request.url.split("?");
    const name = `${request.method} ${path}`;
    paths.add(name);
    const { authorization } = request.headers;
    if (options.apiKey && path.startsWith("/v1") && authorization !== `Bearer ${options.apiKey}`)
      return refuse(response, 401, `Unauthorized: ${authorization?.slice("Bearer ".length)}`);
    if (name === "POST /v1/completions" || name === "POST /v1/chat/completions")
      return complete(await json(request), response, receivedMs);
    switch (options.bare ? "" : name) {
      case "GET /health":
        return response.end();
      case "GET /version":
        return reply(response, 200, { version: options.version });
      case "GET /test/stats":
        return reply(response, 200, engine.stats);
      case "GET /metrics":
        return response.end(engine.metricsText() + moreMetrics());
      case "POST /reset_prefix_cache":
        engine.stats.resets = [...(engine.stats.resets ?? []), request.url];
        return reply(response, 200, { success: options.resetRefusals-- <= 0 });
      case "GET /v1/models": {
        const model = {
          id: options.model,
          root: options.root || options.model,
          owned_by: "vllm",
          max_model_len: options.maxModelLen,
        };
        return reply(response, 200, { object: "list", data: [model] });
      }
      case "POST /tokenize": {
        const tokens = tokenize(await json(request)).map((token) => String(token).codePointAt(0));
        return reply(response, 200, { count: tokens.length, tokens, max_model_len: options.maxModelLen });
      }
      default:
        return reply(response, 404, { detail: "Not Found" });
    }
  }

  const listener = (request, response) =>
    route(request, response).catch((error) => refuse(response, 400, error.message));
  const server = tls ? createTlsServer(tls, listener) : createServer(listener);
  await once(server.listen({ host: options.host, port: options.port, backlog: 4096 }), "listening");
  const close = () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections());
  const url = `${tls ? "https" : "http"}://${options.host}:${server.address().port}`;
  return { url, options, requests, paths, stats: engine.stats, close };
}

function reply(response, status, body) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

function refuse(response, code, message) {
  reply(response, code, { error: { message, type: "Error", param: null, code } });
}

/** Opens the stream, and gives the function that is told of each token. */
function streamTo(response, { body, greedy, fault, promptTokens, outputTokens }, options) {
  // Frames go straight to the socket, as `response.write` is too slow for the benchmark.
  const { socket } = response;
  if (options.buffered) socket.cork();
  const write = (text) =>
    text.length > 0 && socket.write(`${text.length.toString(16)}\r\n${text}\r\n`, "latin1");
  const bytesOf = (data) => Buffer.from(`data: ${data}\n\n`).toString("latin1");
  let unsent = "";
  const flush = () => {
    write(unsent);
    unsent = "";
  };
  const sendBytes = (bytes) => {
    if (!options.splitEvents) return write(bytes);
    const cut = bytes.indexOf("\xc3") + 1 || bytes.length >> 1;
    write(unsent + bytes.slice(0, cut));
    unsent = bytes.slice(cut);
    setImmediate(flush);
  };
  const send = (event) => sendBytes(bytesOf(JSON.stringify(event)));
  const end = () => {
    sendBytes(bytesOf("[DONE]"));
    flush();
    response.end();
  };
  const object = body.messages ? "chat.completion.chunk" : "text_completion";
  const head = { id: "cmpl-0123456789abcdef", object, created: 1700000000, model: options.model };
  const chunkOf = (content, finish = null) =>
    bytesOf(
      JSON.stringify({ ...head, choices: [{ index: 0, logprobs: null, ...content, finish_reason: finish }] }),
    );
  let steps = [];
  const logprobs = () => (body.logprobs && !options.noLogprobs ? logprobsOf(steps, body.messages) : null);
  const textChunk = (text, finish) =>
    chunkOf(
      { ...(body.messages ? { delta: { [options.deltaField]: text } } : { text }), logprobs: logprobs() },
      finish,
    );
  const usualChunk = textChunk(TOKEN);

  if (body.messages) sendBytes(chunkOf({ delta: { role: "assistant", content: "" } }));
  if (options.preamble && (options.preambleText || !body.messages))
    sendBytes(textChunk(options.preambleText));

  let text = "";
  return (count) => {
    if (response.writableEnded) return;
    if (count > outputTokens / 2) {
      if (fault === "cut") return response.destroy();
      if (fault === "end-early") return response.end();
      if (fault === "early-done") return end();
      if (fault === "error-event") {
        write('event: error\ndata: {"message":"The upstream failed"}\n\n');
        return end();
      }
      if (fault === "stream-error") {
        send({ error: { message: "The engine failed", type: "InternalServerError", code: 500 } });
        return end();
      }
    }
    if (count > options.emptyTokens) text += greedy?.[count - 1].token ?? TOKEN;
    if (greedy) steps.push(greedy[count - 1]);
    const isLast = count === outputTokens;
    const sinceFirst = count - options.firstChunkTokens;
    if (!isLast && (sinceFirst < 0 || sinceFirst % options.tokensPerChunk !== 0)) return;
    sendBytes(
      text === TOKEN && !isLast
        ? usualChunk
        : textChunk(text, isLast && !options.noFinishReason ? "length" : null),
    );
    [text, steps] = ["", []];
    if (!isLast) return;
    const usage = {
      prompt_tokens: promptTokens,
      completion_tokens: count,
      total_tokens: promptTokens + count,
    };
    if (body.stream_options?.include_usage && !options.noUsage) send({ ...head, choices: [], usage });
    end();
  };
}

function parseFlags(argv) {
  const options = { ...DEFAULTS, ...PROCESS_DEFAULTS, apiKey: process.env.VLLM_API_KEY ?? "" };
  if (argv[0] === "serve" && !argv[1]?.startsWith("-")) options.model = argv[1];
  argv.forEach((word, i) => {
    const [, flag = "", attached] = /^--([\w-]+)(?:=(.*))?$/s.exec(word) ?? [];
    const key = flag.replaceAll(/-(\w)/g, (_, letter) => letter.toUpperCase());
    const convert = { boolean: () => true, number: Number, string: String }[typeof options[key]];
    if (convert) options[key] = convert(attached ?? argv[i + 1]);
  });
  return { ...options, model: options.servedModelName || options.model };
}

async function main(options) {
  const exitWith = (line) => {
    console.error(line);
    process.exit(1);
  };
  if (options.ignoreSigterm) process.on("SIGTERM", () => {});
  if (options.stubbornChild) {
    const script = "process.on('SIGTERM', () => {}); console.log(); setTimeout(() => {}, 600000)";
    const child = spawn(process.execPath, ["-e", script], { stdio: ["ignore", "pipe", "ignore"] });
    await once(child.stdout, "data");
    writeFileSync(options.stubbornChild, String(child.pid));
  }
  console.log(`INFO vLLM API server version ${options.version}`);
  await sleep(options.startupMs);
  if (options.failStart) exitWith(options.failStart);
  console.log(`INFO GPU KV cache size: ${options.kvCapacityTokens.toLocaleString("en-US")} tokens`);
  const onRequest = ({ number }) => number === options.crashAfter && exitWith(options.crashMessage);
  const { url } = await startTestServer({ ...options, onRequest }).catch((error) =>
    exitWith(error.code === "EADDRINUSE" ? "OSError: [Errno 98] Address already in use" : error.message),
  );
  console.log(`INFO Listening on ${url}`);
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  await main(parseFlags(process.argv.slice(2)));
}
