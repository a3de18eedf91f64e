/** One streamed completion, timed. The text is dropped as it arrives. */

import type { IncomingMessage } from "node:http";
import { text as readText } from "node:stream/consumers";
import { createParser } from "eventsource-parser";
import { codeOf } from "../domain/errors.js";
import { formatNumber } from "../domain/phrases.js";
import { jsonOf } from "../io/json.js";
import { type ChunkListener, ChunkTimes } from "./chunk-times.js";
import type { Client } from "./client.js";

const MOST_EVENT_CHARS = 2 ** 22;
/** How long a server gets to close a stream that it has marked as done. */
const LINGER_MS = 1000;
/** Any character that a reader can see. */
const VISIBLE = /[^\s\p{Cf}\p{Cc}]/u;
const FAILED_FINISH = /abort|error|cancel|timeout|content_filter/;

export interface StreamError {
  /** Not yet cleared of secrets. */
  readonly message: string;
  readonly status?: number;
  /** The system's code, `TIMEOUT` or `CANCELLED`. */
  readonly code?: string;
}

/** Times are those of `performance.now()`. */
export interface Reply {
  readonly sentMs: number;
  readonly firstTokenMs: number;
  /** How many had arrived by then. More than one where a server or a proxy held tokens back. */
  readonly tokensAtFirst: number;
  readonly lastTokenMs: number;
  /** From `usage`, or else the number of chunks. */
  readonly outputTokens: number;
  /** Absent when the server sent no `usage`. */
  readonly promptTokens?: number;
  /** As the reply names it. */
  readonly model?: string;
  /** The time that a new TLS connection took, which is part of the time to the first token. */
  readonly handshakeMs?: number;
  readonly error?: StreamError;
}

export interface Stream {
  /** Never rejects. */
  readonly reply: Promise<Reply>;
  cancel(): void;
}

/** Read without zod, which would cost more than all the rest at tens of thousands of chunks a second. */
interface Chunk {
  readonly error?: unknown;
  readonly object?: unknown;
  readonly type?: unknown;
  readonly model?: unknown;
  readonly usage?: {
    readonly prompt_tokens?: unknown;
    readonly completion_tokens?: unknown;
    readonly completion_tokens_details?: { readonly reasoning_tokens?: unknown } | null;
  } | null;
  readonly choices?: readonly ({
    readonly text?: unknown;
    readonly finish_reason?: unknown;
    readonly delta?: Readonly<Record<string, unknown>> | null;
  } | null)[];
}

/** A request that is ready to send. */
export interface Call {
  readonly path: string;
  readonly body: string;
  readonly outputLen: number;
  readonly timeoutMs: number;
  readonly signal?: AbortSignal;
  /** Hears each chunk's choice, for a caller that wants the text. */
  readonly onChoice?: (choice: object) => void;
}

export function openStream(client: Client, call: Call, onChunk?: ChunkListener): Stream {
  const reader = new ReplyReader(onChunk, call.onChoice);
  const request = client.send(call.path, call.body, call.signal, (ms) => {
    reader.handshakeMs = ms;
  });
  const lateness = `not finished after ${formatNumber(call.timeoutMs / 1000)} s`;
  const timer = setTimeout(() => finish({ message: lateness, code: "TIMEOUT" }), call.timeoutMs);
  let settle: ((reply: Reply) => void) | undefined;
  const reply = new Promise<Reply>((resolve) => {
    settle = resolve;
  });
  function finish(error?: StreamError): void {
    if (!settle) return;
    settle(reader.reply(error));
    settle = undefined;
    clearTimeout(timer);
    if (error) request.destroy();
    else setTimeout(() => request.destroy(), LINGER_MS).unref();
  }
  const lose = (error: Error) =>
    finish({ message: error.message || String(codeOf(error)), code: codeOf(error) });

  request.on("error", lose).on("response", (response: IncomingMessage) => {
    const status = response.statusCode;
    if (status !== 200) {
      const refuse = (text: string) => finish({ status, message: `HTTP ${status}: ${reasonIn(text)}` });
      return readText(response).then(refuse, () => refuse(""));
    }
    let receivedMs = 0;
    const parser = createParser({
      maxBufferSize: MOST_EVENT_CHARS,
      onEvent: ({ event, data }) => {
        if (event === "error") return finish({ message: reasonIn(data) || "an error event" });
        if (data === "[DONE]") return finish(reader.errorAtEnd(true, call.outputLen));
        const message = reader.add(data, receivedMs);
        if (message !== undefined) finish({ message });
      },
      onError: ({ type, field, value }) => {
        // Older builds of llama.cpp report a failure in a field of their own.
        if (field === "error") finish({ message: reasonIn(value ?? "") });
        else if (type === "max-buffer-size-exceeded") finish({ message: "an event without end" });
      },
    });
    response.setEncoding("utf8").on("data", (text: string) => {
      receivedMs = performance.now();
      if (settle) parser.feed(text);
    });
    response.on("error", () => finish({ message: "the stream was cut short" }));
    response.on("end", () => finish(reader.errorAtEnd(false, call.outputLen)));
  });
  return { reply, cancel: () => finish({ message: "cancelled", code: "CANCELLED" }) };
}

/** Reads the events of one reply. */
class ReplyReader {
  private readonly sentMs = performance.now();
  private readonly times: ChunkTimes;
  private isFinished = false;
  private showsReasoning = false;
  private usage: Chunk["usage"];
  private model: unknown;
  handshakeMs: number | undefined;

  constructor(
    onChunk: ChunkListener | undefined,
    private readonly onChoice: Call["onChoice"],
  ) {
    this.times = new ChunkTimes(onChunk);
  }

  /** Returns the event's message if it reports an error. */
  add(data: string, atMs: number): string | undefined {
    if (data === "") return undefined;
    const chunk = jsonOf(data) as Chunk | null | undefined;
    if (!chunk) return "an event that is not JSON";
    if (chunk.error || chunk.object === "error" || chunk.type === "error") return reasonIn(data);
    this.usage = chunk.usage ?? this.usage;
    this.model ??= chunk.model;
    const choice = chunk.choices?.[0];
    if (!choice) return undefined;
    this.onChoice?.(choice);
    const { text, delta, finish_reason: finished } = choice;
    if (finished && FAILED_FINISH.test(String(finished))) return `the server ended it with "${finished}"`;
    if (finished) this.isFinished = true;

    const reasoning = delta?.reasoning || delta?.reasoning_content;
    if (reasoning) this.showsReasoning = true;
    const words = text || delta?.content || reasoning;
    const call = Array.isArray(delta?.tool_calls) && delta.tool_calls[0];
    // Gateways send spaces to keep a connection open, so white space that precedes the reply is an empty chunk.
    const isText = words && (this.times.hasText || VISIBLE.test(String(words)));
    const chars = isText ? String(words).length : call ? 1 : 0;
    // A token may have no text, but a chunk that opens or closes the stream has no token unless it has text.
    if (chars > 0 || !(finished || (delta?.role && this.times.chunks === 0))) this.times.add(atMs, chars);
    else if (finished) this.times.lastMs = atMs;
    return undefined;
  }

  /** The error of a stream that has ended, if it ended too soon. `[DONE]` alone does not show that a reply is whole. */
  errorAtEnd(hasEndMark: boolean, askedTokens: number): StreamError | undefined {
    const tokens = this.outputTokens;
    if (this.isFinished || (hasEndMark && tokens >= askedTokens))
      return tokens > 0 ? undefined : { message: "a stream without tokens" };
    if (hasEndMark)
      return { message: "the stream was cut short: [DONE] came early, and with no finish_reason" };
    return { message: tokens > 0 ? "the stream was cut short" : "the reply was not a stream of tokens" };
  }

  private get outputTokens(): number {
    return countIn(this.usage?.completion_tokens) ?? this.times.chunks;
  }

  reply(error?: StreamError): Reply {
    const { sentMs, outputTokens, handshakeMs, model, times } = this;
    // Reasoning that is counted but not streamed was decoded before the first text.
    const reasoned = countIn(this.usage?.completion_tokens_details?.reasoning_tokens) ?? 0;
    const withheld = this.showsReasoning || times.chunks >= outputTokens - 1 ? 0 : reasoned;
    return {
      sentMs,
      ...times.first(outputTokens, withheld),
      lastTokenMs: times.lastMs,
      outputTokens,
      promptTokens: countIn(this.usage?.prompt_tokens),
      model: typeof model === "string" && model !== "" ? model : undefined,
      handshakeMs,
      error,
    };
  }
}

/** Some gateways send a usage of zeros, which counts nothing. */
function countIn(value: unknown): number | undefined {
  return typeof value === "number" && value > 0 ? value : undefined;
}

/** The message in any of the usual shapes of an error body. */
function reasonIn(text: string): string {
  const body = jsonOf(text) as { error?: { message?: unknown }; message?: unknown; detail?: unknown } | null;
  const reason = body?.error?.message ?? body?.message ?? body?.detail ?? body?.error;
  return typeof reason === "string" ? reason : text;
}
