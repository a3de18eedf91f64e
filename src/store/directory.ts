/** Creates and opens run directories. */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import type { z } from "zod";
import { codeOf, InputError, messageOf } from "../domain/errors.js";
import { shellLine } from "../domain/phrases.js";
import { PRODUCTION_WORKLOAD } from "../domain/prometheus-schema.js";
import type { Trace } from "../domain/workload.js";
import { TOOL_VERSION } from "../io/package-files.js";
import { redact, secretsIn } from "../io/secrets.js";
import { replaceFile, writeError } from "../io/write-files.js";
import type { Imported } from "../study/resolve.js";
import { SOURCES } from "../study/sources/choose-source.js";
import type { ResolvedStudy } from "../study/trial-source.js";
import {
  type Event,
  FORMAT_VERSION,
  type Manifest,
  manifestSchema,
  measurementSchema,
  toJson,
  traceSchema,
} from "./format.js";
import { appendEvent, journalLine, parseJournal, repairTail } from "./journal.js";
import { lockDirectory } from "./lock.js";
import { restoreLost, saveSpare } from "./spares.js";

/** All that a run knows. It needs nothing from outside its directory. */
export interface RunData extends ResolvedStudy {
  readonly toolVersion: string;
  /** The command line that started it. */
  readonly argv: readonly string[];
  readonly events: readonly Event[];
}

export interface Run extends RunData {
  readonly directory: string;
  /** Messages about damage that was repaired or skipped when the run was opened. */
  readonly notices: readonly string[];
}

export interface OpenRun extends Run {
  /** Journals the event and adds it to `events`. */
  record(event: Event): void;
  close(): void;
}

const MANIFEST = "run.json";
export const JOURNAL = "journal.jsonl";
const REPLAY = "inputs/replay.json";
const TRACE = "inputs/trace.json";

/** A run that has done nothing yet, and is not on the disk. Secrets are taken out of what it will store. */
export function newRun(
  { resolved, imported }: { resolved: ResolvedStudy; imported: Imported },
  argv: readonly string[] = [],
): RunData {
  const { study } = resolved;
  const secrets = secretsIn(process.env, study.trial?.api_key_env ? [study.trial.api_key_env] : []);
  return {
    ...resolved,
    study:
      typeof study.baseline === "string" ? { ...study, baseline: redact(study.baseline, secrets) } : study,
    toolVersion: TOOL_VERSION,
    argv: argv.map((word) => redact(word, secrets)),
    events: [{ event: "imported", id: 1, ...imported }],
  };
}

function manifestOf(run: RunData): Manifest {
  return {
    format: FORMAT_VERSION,
    tool_version: run.toolVersion,
    mode: run.source.name,
    example: run.example,
    seed: run.seed,
    argv: [...run.argv],
    study: run.study,
    study_folder: run.folder,
    scenario: run.scenario,
    baseline: run.baseline,
    model_config: run.modelConfig,
    inputs: run.events.flatMap((event) => (event.event === "imported" ? event.files : [])),
  };
}

/** A name under runs/ that is not taken. */
export function freshDirectory(name: string): string {
  const stem = join(
    "runs",
    name
      .replaceAll(/[^\p{L}\p{N}.]+/gu, "-")
      .replaceAll(/^[-.]+|-+$/g, "")
      .slice(0, 60) || "run",
  );
  let copy = 1;
  while (existsSync(`${stem}-${copy}`)) copy++;
  return `${stem}-${copy}`;
}

export function refuseUsedDirectory(directory: string): void {
  if (!existsSync(directory)) return;
  if (existsSync(join(directory, MANIFEST))) {
    throw new InputError(
      `${directory} already holds a run, which is never overwritten; ` +
        `continue it with ${shellLine(["tune", "resume", directory])}, or choose another --out`,
    );
  }
  if (!statSync(directory).isDirectory() || readdirSync(directory).length > 0) {
    throw new InputError(`${directory} is not an empty folder; give --out a new or empty one`);
  }
}

/** The files are written aside and then moved into place, so a directory that has a run.json can always be resumed. */
export function createRun(directory: string, run: RunData): void {
  const { events, replay, trace } = run;
  const manifest = manifestOf(run);
  refuseUsedDirectory(directory);
  const target = resolve(directory);
  const inPlace = existsSync(target);
  const staging = inPlace
    ? join(target, ".new")
    : join(dirname(target), `.${basename(target)}.${process.pid}.new`);
  let staged = false;
  try {
    mkdirSync(dirname(staging), { recursive: true });
    mkdirSync(staging);
    staged = true;
    if (replay.length > 0) replaceFile(join(staging, REPLAY), toJson(replay));
    if (trace) replaceFile(join(staging, TRACE), toJson(traceColumns(trace)));
    if (run.traffic) replaceFile(join(staging, "inputs/prometheus.json"), toJson(run.traffic, 2));
    const journal: Event[] = [
      { event: "started", subject: subjectOf(manifest), at: new Date().toISOString() },
      ...events,
    ];
    for (const event of journal) saveSpare(staging, event, journal);
    replaceFile(join(staging, JOURNAL), journal.map(journalLine).join(""));
    replaceFile(join(staging, MANIFEST), `${toJson(manifest, 2)}\n`);
    if (!inPlace) renameSync(staging, target);
    else {
      const others = readdirSync(staging).filter((name) => name !== MANIFEST);
      for (const name of [...others, MANIFEST]) renameSync(join(staging, name), join(target, name));
    }
  } catch (error) {
    // Another process got there first.
    if (codeOf(error) === "ENOTEMPTY" || (inPlace && codeOf(error) === "EEXIST"))
      refuseUsedDirectory(directory);
    throw writeError(directory, error instanceof Error && error.cause ? error.cause : error);
  } finally {
    if (staged) rmSync(staging, { recursive: true, force: true });
  }
}

/** Changes nothing on the disk, so it works on a read-only folder and beside a running tuner. */
export function readRun(directory: string): Run {
  return load(directory, readManifest(directory)).run;
}

export async function openRun(directory: string): Promise<OpenRun> {
  const manifest = readManifest(directory);
  const lock = await lockDirectory(directory);
  try {
    const { run, soundBytes } = load(directory, manifest);
    const journal = join(directory, JOURNAL);
    repairTail(journal, soundBytes);
    const events = [...run.events];
    const record = (event: Event) => {
      lock.check();
      appendEvent(journal, event);
      events.push(event);
      saveSpare(directory, event, events);
    };
    const notices = lock.notice ? [lock.notice, ...run.notices] : run.notices;
    return { ...run, events, notices, record, close: lock.release };
  } catch (error) {
    lock.release();
    throw error;
  }
}

export function isRunDirectory(path: string): boolean {
  return existsSync(join(path, MANIFEST)) && existsSync(join(path, JOURNAL));
}

function readManifest(directory: string): Manifest {
  const path = join(directory, MANIFEST);
  if (!existsSync(path)) {
    throw new InputError(
      `${directory} is not a run directory: it has no ${MANIFEST}; name the folder that tune printed`,
    );
  }
  const stored = readStored(path, manifestSchema.pick({ format: true }).loose());
  if (stored.format > FORMAT_VERSION) {
    throw new InputError(
      `${path}: the run has format ${stored.format}, newer than the ${FORMAT_VERSION} that this slotune reads; ` +
        "upgrade slotune to open it",
    );
  }
  return readStored(path, manifestSchema);
}

function load(directory: string, manifest: Manifest): { run: Run; soundBytes: number } {
  const path = join(directory, JOURNAL);
  const journal = parseJournal(readBytes(path));
  const { events, notices } = restoreLost(directory, path, journal);
  if (events.some((event) => event.event === "started" && event.subject !== subjectOf(manifest))) {
    throw new InputError(
      `${join(directory, MANIFEST)}: the model or workload was changed, and the run's trials do not apply to it; ` +
        "undo the change, or start a new run",
    );
  }
  const {
    mode,
    tool_version,
    study_folder,
    model_config,
    format: _format,
    inputs: _inputs,
    ...same
  } = manifest;
  const source = SOURCES[mode];
  const replay =
    manifest.study.replay === undefined ? [] : readStored(join(directory, REPLAY), measurementSchema.array());
  const { workload } = manifest.study;
  const trace =
    workload?.trace ||
    workload?.dataset ||
    (manifest.study.prometheus && manifest.scenario.workload === PRODUCTION_WORKLOAD)
      ? traceOf(readStored(join(directory, TRACE), traceSchema))
      : undefined;
  const renamed = { toolVersion: tool_version, folder: study_folder, modelConfig: model_config };
  return {
    run: { ...same, ...renamed, source, directory, events, replay, trace, notices },
    soundBytes: journal.soundBytes,
  };
}

function readBytes(path: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    throw new InputError(
      `cannot read ${path} (${codeOf(error)}); restore the whole run directory, and check its permissions`,
    );
  }
}

function readStored<Schema extends z.ZodType>(path: string, schema: Schema): z.output<Schema> {
  const text = readBytes(path).toString("utf8").trim();
  let cause: string;
  try {
    const { data, error } = schema.safeParse(JSON.parse(text));
    if (!error) return data;
    cause = `${error.issues[0]?.path.join(".")}: ${error.issues[0]?.message}`;
  } catch (error) {
    cause = messageOf(error);
  }
  throw new InputError(
    `${path} is damaged (${cause}); mend it or restore it from a copy. The journal is untouched`,
  );
}

function subjectOf({ scenario, study }: Manifest): string {
  const pairs = (record: object = {}) =>
    Object.entries(record)
      .filter(([, value]) => value !== undefined)
      .sort();
  const subject = JSON.stringify([pairs(scenario), study.model, pairs(study.workload)]);
  return createHash("sha256").update(subject).digest("hex");
}

function traceColumns({
  requests,
  blockTokens,
  untimed,
  texts,
  copiedShare,
}: Trace): z.input<typeof traceSchema> {
  return {
    block_tokens: blockTokens,
    untimed,
    texts: texts && [...texts],
    copied_share: copiedShare,
    session:
      requests[0]?.session === undefined ? undefined : requests.map(({ session }, i) => session ?? -1 - i),
    arrival_ms: requests.map(({ arrivalMs }) => arrivalMs),
    input_len: requests.map(({ inputLen }) => inputLen),
    output_len: requests.map(({ outputLen }) => outputLen),
    block_ids: blockTokens === undefined ? undefined : requests.map(({ blockIds = [] }) => [...blockIds]),
  };
}

function traceOf(columns: z.output<typeof traceSchema>): Trace {
  const requests = columns.arrival_ms.map((arrivalMs, i) => ({
    arrivalMs,
    inputLen: columns.input_len[i] ?? 1,
    outputLen: columns.output_len[i] ?? 1,
    blockIds: columns.block_ids?.[i],
    session: columns.session?.[i],
  }));
  return {
    requests,
    blockTokens: columns.block_tokens,
    untimed: columns.untimed,
    texts: columns.texts,
    copiedShare: columns.copied_share,
  };
}
