/**
 * A worker of a prefill/decode pair that refuses a wrong handshake: NIXL's, Mooncake's or SGLang's, by its flags.
 * Prefill offers each prompt on its side port, and decode fetches it from where the handshake says that it is.
 * With --prefill it is a router for NIXL instead, which --forgetful makes leave out the handshake.
 * It appends a line about each launch to the file that FAKE_ENGINE_RECORD names.
 */
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";

const texts = [
  "host",
  "port",
  "kv-transfer-config",
  "disaggregation-mode",
  "disaggregation-bootstrap-port",
  "fail-start",
  "crash",
];
const { values: flags } = parseArgs({
  strict: false,
  options: {
    ...Object.fromEntries(texts.map((name) => [name, { type: "string" }])),
    prefill: { type: "string", multiple: true },
    decode: { type: "string", multiple: true },
  },
});
const { env } = process;
const transfer = JSON.parse(flags["kv-transfer-config"] ?? "{}");
const role =
  flags["disaggregation-mode"] ??
  { kv_producer: "prefill", kv_consumer: "decode" }[transfer.kv_role] ??
  "router";
const protocol = { NixlConnector: "nixl", MooncakeConnector: "mooncake" }[transfer.kv_connector] ?? "sglang";
const sidePort = Number(
  flags["disaggregation-bootstrap-port"] ??
    env.VLLM_NIXL_SIDE_CHANNEL_PORT ??
    env.VLLM_MOONCAKE_BOOTSTRAP_PORT,
);
const ENGINE_ID = `engine-${sidePort}`;
const launch = {
  pid: process.pid,
  runner: process.ppid,
  workers: [],
  role,
  host: flags.host,
  sidePort,
  devices: env.CUDA_VISIBLE_DEVICES,
};
appendFileSync(env.FAKE_ENGINE_RECORD, `${JSON.stringify(launch)}\n`);

function die() {
  console.error("torch.OutOfMemoryError: CUDA out of memory");
  process.exit(1);
}
if (flags["fail-start"] === role) die();

const offered = new Set();
const counts = { requests: 0, asked: 0, received: 0 };

function need(isRight, what) {
  if (!isRight) throw new Error(`wrong handshake: ${what}`);
}

/** Gives what the reply adds for the router. */
function prefill(body) {
  const params = body.kv_transfer_params ?? {};
  if (protocol === "sglang") {
    need(
      body.bootstrap_port === sidePort && body.bootstrap_room !== undefined,
      "bootstrap_port or bootstrap_room",
    );
    offered.add(String(body.bootstrap_room));
    return {};
  }
  need(params.do_remote_decode === true && !params.do_remote_prefill, "do_remote_decode");
  need(body.max_tokens === 1 && !body.stream && !body.stream_options, "prefill gives one token, unstreamed");
  need(protocol === "nixl" || params.transfer_id, "transfer_id");
  const id = params.transfer_id ?? `request-${counts.requests}`;
  offered.add(id);
  const remote = {
    remote_engine_id: ENGINE_ID,
    remote_host: env.VLLM_NIXL_SIDE_CHANNEL_HOST ?? "127.0.0.1",
    remote_port: sidePort,
    remote_request_id: id,
  };
  return protocol === "nixl"
    ? { kv_transfer_params: { do_remote_prefill: true, remote_block_ids: [1], ...remote } }
    : {};
}

/** As vLLM's does, a decode worker that is told of no prefill computes the prompt itself. */
async function decode(body, tokens) {
  const params = body.kv_transfer_params;
  counts.asked += tokens;
  if (protocol !== "sglang" && !params) return;
  need(protocol === "sglang" || params.do_remote_prefill === true, "do_remote_prefill");
  const source = {
    sglang: () => `http://${body.bootstrap_host}:${body.bootstrap_port}/kv/${body.bootstrap_room}`,
    nixl: () => `http://${params.remote_host}:${params.remote_port}/kv/${params.remote_request_id}`,
    mooncake: () => `${params.remote_bootstrap_addr}/kv/${params.transfer_id}`,
  }[protocol]();
  need(source.startsWith("http://127."), "the prefill worker's host");
  const { engine } = await (await fetch(source)).json();
  need(engine && (protocol === "sglang" || engine === params.remote_engine_id), "remote_engine_id");
  counts.received += tokens;
}

const reply = (response, value, status = 200) =>
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));

async function complete(body, response) {
  const tokens = body.prompt.split(" ").length;
  if (++counts.requests === 10 && flags.crash === role) die();
  const added = role === "prefill" ? prefill(body) : await decode(body, tokens);
  const count = role === "prefill" ? 1 : body.max_tokens;
  const usage = { prompt_tokens: tokens, completion_tokens: count };
  if (!body.stream)
    return reply(response, { choices: [{ text: " word", finish_reason: "length" }], usage, ...added });
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (let token = 1; token <= count; token++) {
    await sleep(5);
    const choice = { index: 0, text: ` word${token}`, finish_reason: token === count ? "length" : null };
    response.write(`data: ${JSON.stringify({ choices: [choice] })}\n\n`);
  }
  return response.end(`data: ${JSON.stringify({ choices: [], usage })}\n\ndata: [DONE]\n\n`);
}

async function route(body, response) {
  const post = (urls, sent) =>
    fetch(`${urls[counts.requests % urls.length]}/v1/completions`, {
      method: "POST",
      body: JSON.stringify(sent),
    });
  counts.requests++;
  const short = { ...body, stream: false, stream_options: undefined, max_tokens: 1 };
  const first = await post(flags.prefill, { ...short, kv_transfer_params: { do_remote_decode: true } });
  const { kv_transfer_params } = await first.json();
  const second = await post(flags.decode, flags.forgetful ? body : { ...body, kv_transfer_params });
  await pipeline(
    second.body,
    response.writeHead(second.status, { "content-type": second.headers.get("content-type") }),
  );
}

const metrics = () =>
  protocol === "sglang"
    ? `sglang:num_requests_total ${counts.requests}\nsglang:kv_transfer_total_mb_count ${counts.received}\n`
    : `vllm:external_prefix_cache_queries_total ${counts.asked}\nvllm:external_prefix_cache_hits_total ${role === "decode" ? counts.received : 0}\n`;

createServer(async (request, response) => {
  try {
    if (request.url === "/metrics") response.end(metrics());
    else if (request.url === "/v1/models") reply(response, { data: [{ id: "test-model" }] });
    else if (/health|_info$/.test(request.url))
      reply(response, { model_path: "test-model", disaggregation_mode: role });
    else if (request.url !== "/v1/completions") reply(response, {}, 404);
    else await (role === "router" ? route : complete)(await json(request), response);
  } catch (error) {
    console.error(error.message);
    if (response.headersSent) response.destroy();
    else reply(response, { error: { message: error.message } }, 400);
  }
}).listen(Number(flags.port), flags.host);

if (role === "prefill") {
  createServer(async ({ url }, response) => {
    if (url === "/query") return reply(response, { 0: { engine_id: ENGINE_ID } });
    // Mooncake's and SGLang's routers ask both sides at once, so decode may come first.
    const id = url.slice("/kv/".length);
    for (let tries = 0; tries < 1000 && !offered.has(id); tries++) await sleep(5);
    const isThere = offered.delete(id);
    counts.received += Number(isThere);
    return reply(response, isThere ? { engine: ENGINE_ID } : {});
  }).listen(sidePort, flags.host);
}
