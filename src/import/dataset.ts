/** Real prompts, from ShareGPT's JSON or from JSON lines. Only the start of a large file is read. */
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { meanBy, range, sumBy } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { counted } from "../domain/phrases.js";
import { estimatedTokens, type Trace } from "../domain/trace.js";
import { at, listIn, numberIn, parseJsonValues, textIn } from "../io/json.js";
import { decodeText, MAX_FILE_BYTES, readText } from "../io/read-text.js";

/** Enough that a proof seldom sends a prompt twice, and little enough to store with a run. */
const MOST_PROMPTS = 2000;
const MOST_CHARS = 16 * 2 ** 20;

/** A drafter looks up about three tokens and must then be right about the next, so a copy is about this many characters. */
const COPY = { chars: 16, stretches: 32, replies: 200 };

const CHAT_KEYS = ["conversations", "conversation", "messages"];
const PROMPT_KEYS = ["prompt", "text", "question", "problem", "instruction", "input"];
const REPLY_KEYS = ["response", "completion", "answer", "solution", "output"];
const LENGTH_KEYS = ["output_tokens", "output_len", "output_length", "max_tokens"];

/** What the study fixes. The data set gives the rest. */
interface Lengths {
  readonly input_len?: number;
  readonly output_len?: number;
  readonly prefix_len?: number;
}

export async function readDataset(
  path: string,
  fixed: Lengths,
): Promise<{ trace: Trace; warnings: string[] }> {
  const warnings: string[] = [];
  const text = await readStart(path);
  // Without its opening bracket, an array reads as one value after another, up to wherever it was cut.
  const records = parseJsonValues(text.slice(0, MOST_CHARS).replace(/^(\s*)\[/, "$1"), path, (problem) => {
    if (text.length <= MOST_CHARS) warnings.push(problem);
  });
  const samples = records.map(({ value, line }) => {
    const { prompt, reply, replyLen } = sampleOf(value);
    return { prompt, reply, line, outputLen: fixed.output_len ?? replyLen };
  });
  if (!samples.some(({ prompt }) => prompt)) {
    throw new InputError(
      `${path} holds no prompt; give ShareGPT's JSON, or JSON lines with "messages" or one of ${PROMPT_KEYS.join(", ")}`,
    );
  }
  const isUsable = ({ prompt, outputLen }: (typeof samples)[number]) => prompt !== "" && outputLen > 0;
  const usable = samples.filter(isUsable).slice(0, MOST_PROMPTS);
  if (usable.length === 0)
    throw new InputError(`${path} has no replies to take the output lengths from; give --output-len`);
  const unusable = samples.filter(
    (sample) => !isUsable(sample) && sample.line <= (usable[MOST_PROMPTS - 1]?.line ?? sample.line),
  );
  if (unusable[0]) {
    warnings.push(
      `${path}:${unusable[0].line}: left out ${counted(unusable.length, "record")} with no prompt or no reply, from this line on`,
    );
  }
  const requests = usable.map(({ prompt, outputLen }) => ({
    arrivalMs: 0,
    inputLen: fixed.input_len ?? (fixed.prefix_len ?? 0) + estimatedTokens(prompt),
    outputLen,
  }));
  const texts = usable.map(({ prompt }) => prompt);
  return { trace: { requests, untimed: true, texts, copiedShare: copiedShareOf(usable) }, warnings };
}

/** The share of the replies' text that stands in their prompts, from a few stretches of each. Undefined with no replies. */
function copiedShareOf(samples: readonly { prompt: string; reply: string }[]): number | undefined {
  const answered = samples.filter(({ reply }) => reply.length >= COPY.chars).slice(0, COPY.replies);
  const copiedChars = ({ prompt, reply }: (typeof samples)[number]) => {
    const last = reply.length - COPY.chars;
    const starts = range(COPY.stretches).map((i) => Math.round((i * last) / (COPY.stretches - 1)));
    return reply.length * meanBy(starts, (i) => Number(prompt.includes(reply.slice(i, i + COPY.chars))));
  };
  if (answered.length === 0) return undefined;
  return sumBy(answered, copiedChars) / sumBy(answered, ({ reply }) => reply.length);
}

async function readStart(path: string): Promise<string> {
  const size = await stat(path).then(
    ({ size }) => size,
    () => 0,
  );
  if (size <= MAX_FILE_BYTES) return readText(path);
  return decodeText(await buffer(createReadStream(path, { end: 4 * MOST_CHARS })), path);
}

/** The first thing that a user said, and the reply to it with its length. Empty and 0 where there is none. */
function sampleOf(record: unknown): { prompt: string; reply: string; replyLen: number } {
  const first = <Found>(keys: readonly string[], read: (value: unknown, key: string) => Found | undefined) =>
    keys.map((key) => read(record, key)).find(Boolean);
  const chat = CHAT_KEYS.flatMap((key) => listIn(record, key));
  const asked = chat.findIndex((turn) =>
    /^(?:human|user)$/i.test(textIn(turn, "from") ?? textIn(turn, "role") ?? ""),
  );
  // Alpaca's records hold the task in `instruction`, and what it is about in `input`.
  const detail = textIn(record, "instruction") && textIn(record, "input");
  const plain = [first(PROMPT_KEYS, textIn) ?? textIn(record, "turns", 0), detail]
    .filter(Boolean)
    .join("\n\n");
  const [prompt, reply = ""] =
    asked < 0 ? [plain, first(REPLY_KEYS, textIn)] : [wordsOf(chat[asked]), wordsOf(chat[asked + 1])];
  return { prompt, reply, replyLen: Math.round(first(LENGTH_KEYS, numberIn) ?? estimatedTokens(reply)) };
}

function wordsOf(turn: unknown): string {
  const parts = listIn(turn, "content").map((part) => at(part, "text") ?? "");
  return textIn(turn, "value") ?? textIn(turn, "content") ?? parts.join("\n").trim();
}
