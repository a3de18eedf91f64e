/** What `vllm bench serve` and SGLang's bench_serving print: any number of result blocks, among other output. */
import { omit } from "es-toolkit";
import { InputError } from "../../domain/errors.js";
import { partOf } from "../../domain/point.js";
import { looksLikeJson } from "../../io/json.js";
import { parseLabel } from "../labels.js";
import { type Parsed, type Reading, type StatedRun, type Values, withoutAbsent } from "../stated-run.js";
import { tableOfEntries } from "../tables/json-tables.js";
import { runsOfTable } from "../tables/rows.js";
import { engineOfBackend } from "./bench-json.js";

const OPENING = /= *Serving Benchmark Result *=/i;
const CLOSING = /={20}$/;
/** The name may follow a log's time stamp or a comment sign. */
const FIGURE = /(?:^|[#>\]|]|\d\s)\s*([A-Za-z][\w ()/.-]{1,70}):\s+(not set|\S+)$/;
/** `Concurrency` is SGLang's measured mean. */
const UNUSED_FIGURE =
  /^(?:Concurrency|Accept(?!\w* length).*|Peak .*|Draft.*|Verified.*|Position .*|Total input \w+ tokens|.*retokenized.*)$/i;
const CLIENT = /bench serve|bench(?:mark)?[_.]serving|Namespace\(/;
const SERVER = /vllm serve|api_server |launch_server/;
/** `--max-concurrency 8` in a command line, and `max_concurrency=8` in the Namespace that the client prints. */
const ARGUMENT = /(?:^|[\s(])(?:--?([a-z][\w-]*)(?:[= ]["']?([^\s"'$\\-][^\s"']*))?|(\w+)='?([^,')]*))/g;
const CLIENT_ARGUMENTS =
  /^(?:model|num_prompts|request_rate|max_concurrency|burstiness|dataset_name|random_prefix_len|ramp_up_end_rps|label)$/;
const ANNOUNCED =
  /(Traffic request rate|Maximum request concurrency|Burstiness factor|Will increase RPS)(?::| from \S+ to)\s*(\S+)/;
const MAX_LINE_CHARS = 20_000;

/** What the lines before a block say about its run. */
interface Lead {
  /** From headings. Holds until the server is started again. */
  server: Values;
  /** Holds for one block, but for the model. */
  client: Values;
  /** Whose command line is being continued. */
  command?: "client" | "server";
}

export function readBenchConsole(text: string, reading: Reading): Parsed | undefined {
  if (!OPENING.test(text) || (looksLikeJson(text) && text.includes("Result ============\\n")))
    return undefined;
  const runs: StatedRun[] = [];
  const lead: Lead = { server: {}, client: {} };
  let block: { place: string; figures: Values } | undefined;
  const finish = (isClosed: boolean) => {
    if (block === undefined) return;
    const { place, figures } = block;
    // A copy often stops just short of the closing rule.
    if (isClosed || Object.keys(figures).some((name) => /^P99 (?:ITL|E2EL)/i.test(name))) {
      // The rate that was announced has more digits than the one in the block.
      const record = { ...lead.server, ...figures, ...lead.client };
      runs.push(
        ...runsOfTable(tableOfEntries([{ record, place }]), reading).map((run) => omit(run, ["choices"])),
      );
    } else reading.warn(`${place}: the result block is cut off, and was left out`);
    lead.client = withoutAbsent({ model: lead.client.model });
    block = undefined;
  };
  // A lone CR redraws a progress bar, and starts no new line in an editor.
  for (const [i, whole] of text.split(text.includes("\n") ? "\n" : "\r").entries()) {
    const line = whole.trimEnd().slice(-MAX_LINE_CHARS);
    if (OPENING.test(line)) {
      finish(false);
      block = { place: `${reading.path}:${i + 1}`, figures: {} };
    } else if (block && CLOSING.test(line)) finish(true);
    else if (block && !CLIENT.test(line)) Object.assign(block.figures, figureIn(line));
    else {
      finish(false);
      readLead(line, lead);
    }
  }
  finish(false);
  if (runs.length > 0) return { format: "benchmark console text", runs };
  throw new InputError(`${reading.path}: its result block is cut off; copy the whole output again`);
}

function figureIn(line: string): Values {
  const [, name, value] = FIGURE.exec(line.slice(-200)) ?? [];
  if (!name || !value || value === "not set" || UNUSED_FIGURE.test(name)) return {};
  // Only SGLang's client prints its backend.
  return name === "Backend"
    ? withoutAbsent({ engine: engineOfBackend(value, true) })
    : { [keyOfFigure(name)]: value };
}

function keyOfFigure(name: string): string {
  if (name === "Will increase RPS") return "ramp_up_end_rps";
  if (/request rate/i.test(name)) return "request_rate";
  return /^Max(?:imum)? req\w+ concurrency/i.test(name)
    ? "max_concurrency"
    : name.replace("Burstiness factor", "burstiness");
}

function readLead(line: string, lead: Lead): void {
  if (CLIENT.test(line))
    Object.assign(lead, { command: "client", client: withoutAbsent({ model: lead.client.model }) });
  else if (SERVER.test(line)) Object.assign(lead, { command: "server", server: {} });
  else if (!/^\s*--?[a-z]/.test(line)) lead.command = undefined;

  for (const [, flag, flagValue, field, fieldValue] of lead.command === "client"
    ? line.matchAll(ARGUMENT)
    : []) {
    const [name, value] = [(flag ?? field ?? "").replaceAll("-", "_"), flagValue ?? fieldValue];
    if (CLIENT_ARGUMENTS.test(name) && value !== undefined) lead.client[name] = value;
  }
  const [, announced, value] = ANNOUNCED.exec(line) ?? [];
  if (announced && value) lead.client[keyOfFigure(announced)] = value;
  else if (
    lead.command === undefined &&
    line.length < 100 &&
    !/INFO|WARNING|DEBUG|%\||\d\d:\d\d|^#\w+ tokens:/.test(line)
  ) {
    // A script's own heading, such as `### tp2 mns64` or `Running TP=2`.
    const { engine: _, ...knobs } = partOf(parseLabel(line).values, "knob");
    Object.assign(lead.server, knobs);
  }
}
