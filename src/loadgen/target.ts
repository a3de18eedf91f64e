/** The model and server under test. Two short requests find mistakes, and size the prompts, before any load is sent. */
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { durationMs } from "../domain/duration.js";
import { InputError } from "../domain/errors.js";
import type { FailureCause } from "../domain/measurement.js";
import { formatNumber } from "../domain/phrases.js";
import type { TrialConfig } from "../domain/study-schema.js";
import type { Workload } from "../domain/workload.js";
import { flagNameOf } from "../engines/flags.js";
import { ALL_ENGINES } from "../engines/registry.js";
import { clamp } from "../math/stats.js";
import type { ChunkListener } from "./chunk-times.js";
import { Client, refusesKey } from "./client.js";
import { type Call, openStream, type Reply, type Stream, type StreamError } from "./completion-stream.js";
import { describeServer, NoAnswer, type ServerInfo } from "./probe.js";
import { DatasetPrompts } from "./prompt-dataset.js";
import { type Part, promptText, tokenCostOf, UNCOUNTED } from "./prompts.js";

/** By default a request may take ten minutes, or longer if its reply needs that at five tokens a second. */
const DEFAULT_TIMEOUT = { leastMs: 600_000, msPerToken: 200 };
/** A longer delay overflows Node's timers, which then fire at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;
/** The first requests ask for one token, so only a server's lazy start-up can make them slow. */
const FIRST_TIMEOUT_MS = 120_000;
const FIRST_ATTEMPTS = 4;
const RETRY_MS = 100;
/** Words in the longer of the two prompts that show what a word costs. A small context gets fewer. */
const CALIBRATION_WORDS = 129;
/** Tokens of context to allow for each of those words: generous even if each byte is a token. */
const CONTEXT_PER_WORD = 16;
/** The prompts that show what a data set's text costs: too short for a server to cut, and enough to even out. */
const DATASET_SAMPLE = { prompts: 8, tokens: 256 };
const CHAT_FIELDS = ["tools", "tool_choice", "chat_template_kwargs", "reasoning_effort"];

/** Ends a trial that cannot give a measurement. */
export class TrialFailure extends Error {
  constructor(
    override readonly cause: FailureCause,
    message: string,
  ) {
    super(message);
  }
}

export interface TargetOptions {
  readonly url: string;
  readonly model: string;
  readonly trial?: TrialConfig;
  readonly secrets?: readonly string[];
  /** Only its data set and its request fields matter here. */
  readonly workload?: Workload;
}

export interface RequestSpec {
  readonly inputLen: number;
  readonly outputLen: number;
  /** What it shares with other prompts. Past them, its text is its own. */
  readonly parts?: readonly Part[];
}

export class Target {
  /** Makes this target's prompts unlike any sent before, whatever the seed. */
  readonly salt = randomUUID();
  /** Absent while prompts are random words. */
  dataset: DatasetPrompts | undefined;
  private prompts = 0;
  private cost = UNCOUNTED;
  /** Fields that a strict server may refuse, and that are then left out. */
  private readonly extras = new Map<string, unknown>([
    ["ignore_eos", true],
    ["stream_options", { include_usage: true }],
  ]);
  private readonly path: string;

  private constructor(
    readonly client: Client,
    readonly info: ServerInfo,
    private readonly options: TargetOptions,
  ) {
    this.path = options.trial?.endpoint === "chat" ? "v1/chat/completions" : "v1/completions";
  }

  /** Throws an InputError for a wrong key, model or endpoint, and a TrialFailure for a server that does not work. */
  static async reach(options: TargetOptions, signal: AbortSignal): Promise<Target> {
    const forChat = CHAT_FIELDS.find((field) => options.workload?.request?.[field] !== undefined);
    if (forChat && options.trial?.endpoint !== "chat") {
      throw new InputError(
        `workload.request has ${forChat}, which the completions endpoint would ignore; add --endpoint chat`,
      );
    }
    const client = new Client(options.url, options.trial, options.secrets);
    const info = await describeServer(client, signal, options.model).catch((error) => {
      throw error instanceof NoAnswer
        ? new TrialFailure("crash", `${error.symptom}; check that the server is running`)
        : error;
    });
    const target = new Target(client, info, options);
    const short = await target.countTokens(1, signal);
    const words = clamp(Math.floor((info.maxModelLen ?? 1024) / CONTEXT_PER_WORD), 2, CALIBRATION_WORDS);
    const long = await target.countTokens(words, signal);
    target.cost = tokenCostOf(short, long, words);
    const { workload } = options;
    if (workload?.trace?.texts)
      await target.useDataset(new DatasetPrompts(workload.trace.texts, workload), signal);
    return target;
  }

  /** Kept apart from `send`, so that the next prompt can be written while its turn is awaited. */
  prepare({ inputLen, outputLen, parts = [] }: RequestSpec): Call {
    const all = [...parts, { upTo: Number.POSITIVE_INFINITY, key: `${this.salt} ${this.prompts++}` }];
    const text =
      this.dataset?.write(inputLen, this.cost.overhead, all) ?? promptText(inputLen, this.cost, all);
    const isChat = this.options.trial?.endpoint === "chat";
    const body = JSON.stringify({
      model: this.options.model,
      ...(isChat ? { messages: [{ role: "user", content: text }] } : { prompt: text }),
      max_tokens: outputLen,
      stream: true,
      ...Object.fromEntries(this.extras),
      ...this.options.workload?.request,
    });
    return { path: this.path, body, outputLen, timeoutMs: this.timeoutFor(outputLen) };
  }

  private timeoutFor(outputLen: number): number {
    const stated = this.options.trial?.request_timeout;
    const { leastMs, msPerToken } = DEFAULT_TIMEOUT;
    return Math.min(
      stated ? durationMs(stated) : Math.max(leastMs, msPerToken * outputLen),
      LONGEST_TIMEOUT_MS,
    );
  }

  send(call: Call, onChunk?: ChunkListener): Stream {
    return openStream(this.client, call, onChunk);
  }

  /** One request by itself. */
  async ask(
    spec: RequestSpec,
    signal: AbortSignal,
    timeoutMs = this.timeoutFor(spec.outputLen),
  ): Promise<Reply> {
    const reply = await this.send({ ...this.prepare(spec), timeoutMs, signal }).reply;
    signal.throwIfAborted();
    return reply;
  }

  /** Throws a TrialFailure unless the server still answers a short request. */
  async checkAlive(signal: AbortSignal): Promise<void> {
    await this.countTokens(1, signal);
  }

  /** Whether replies run to their full length, whatever the model would do. */
  get ignoresEos(): boolean {
    return (this.options.workload?.request?.ignore_eos ?? this.extras.get("ignore_eos")) === true;
  }

  /** For requests of `tokens`, prompt and output together, that the server cannot take. */
  tooLong(tokens: number, refusal?: StreamError): TrialFailure {
    const limit = refusal
      ? `the server refused them (${this.client.quote(refusal.message)})`
      : `the server's context holds ${formatNumber(this.info.maxModelLen ?? 0)}`;
    const flags = ALL_ENGINES.map(({ title, flags }) => `${title}: ${flagNameOf(flags, "max_model_len")}`);
    return new TrialFailure(
      "bad-flags",
      `requests need up to ${formatNumber(tokens)} tokens for prompt and output, but ${limit}; shorten them, ` +
        `or give each request a longer context (${flags.join("; ")})`,
    );
  }

  private async useDataset(dataset: DatasetPrompts, signal: AbortSignal): Promise<void> {
    this.dataset = dataset;
    const asked = Math.min(DATASET_SAMPLE.tokens, Math.floor((this.info.maxModelLen ?? 1024) / 8));
    let [bytes, tokens] = [0, 0];
    for (let i = 0; i < DATASET_SAMPLE.prompts; i++) {
      const parts = [{ upTo: asked, key: `${this.salt} sample ${i}` }];
      const { promptTokens } = await this.ask({ inputLen: asked, outputLen: 1, parts }, signal);
      if (promptTokens === undefined) continue;
      bytes += Buffer.byteLength(dataset.write(asked, this.cost.overhead, parts));
      tokens += promptTokens - this.cost.overhead;
    }
    if (tokens > 0) dataset.bytesPerToken = bytes / tokens;
  }

  private async countTokens(words: number, signal: AbortSignal): Promise<number | undefined> {
    const timeoutMs = Math.min(this.timeoutFor(1), FIRST_TIMEOUT_MS);
    for (let attempt = 1; ; attempt++) {
      const { error, promptTokens } = await this.ask({ inputLen: words, outputLen: 1 }, signal, timeoutMs);
      if (!error) return promptTokens;
      if (isTooLong(error)) return undefined;
      const isBadRequest = error.status === 400 || error.status === 422;
      const unwanted = [...this.extras.keys()].find((field) => isBadRequest && error.message.includes(field));
      if (unwanted) this.extras.delete(unwanted);
      else if (error.status && error.status < 500 && error.status !== 429) throw this.mistakeBehind(error);
      else if (attempt >= FIRST_ATTEMPTS) {
        throw new TrialFailure(
          error.code === "TIMEOUT" ? "timeout" : "crash",
          `${this.client.address} failed ${attempt} short requests in a row, with no load on it from here ` +
            `(${this.client.quote(error.message)}); see the server's log`,
        );
      }
      await sleep(RETRY_MS * attempt, undefined, { signal });
    }
  }

  private mistakeBehind({ status, message }: StreamError): InputError {
    const { client, info, options } = this;
    if (refusesKey(status)) return client.keyRefusal();
    if (info.models.length > 0 && !info.models.includes(options.model) && /model/i.test(message)) {
      const served = client.quote(info.models.join(", "));
      return new InputError(`${client.address} has no model "${options.model}"; it serves ${served}`);
    }
    const other = options.trial?.endpoint === "chat" ? "completions" : "chat";
    return new InputError(
      `${client.address}/${this.path} refused a request (${client.quote(message)}); ` +
        `check the URL${options.workload?.request ? ", workload.request" : ""} and the model's name, or try the ${other} endpoint`,
    );
  }
}

/** By the words that engines and gateways use. */
export function isTooLong({ message }: StreamError): boolean {
  return /context (length|size)|max(imum)?.model.len/i.test(message);
}
