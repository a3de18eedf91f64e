/**
 * What the models answered when a run's report was written, so that showing it again need not fit them again.
 * Only charts, verdicts and suggestions come from here. The status never does.
 */

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Study } from "../domain/study-schema.js";
import { TOOL_VERSION } from "../io/package-files.js";
import { replaceFile } from "../io/write-files.js";
import { cached } from "../math/cached.js";
import type { Trust } from "../model/trust/types.js";
import type { Models, Prediction } from "../model/types.js";
import type { Run } from "../store/directory.js";
import { toJson } from "../store/format.js";

const FILE = "artifacts/.models.json";

export interface ModelNotes {
  /** The answer noted under `question`; else it is computed, and noted. */
  recall<Answer>(question: string, compute: () => Answer): Answer;
  save(): void;
}

/** With `fresh`, whatever the directory holds is ignored. */
export function modelNotesOf(run: Run, study: Study, { fresh }: { fresh: boolean }): ModelNotes {
  const { slo, objective, trust, gpu_price } = study;
  const subject = [
    TOOL_VERSION,
    run.study,
    run.scenario,
    run.seed,
    run.baseline,
    run.modelConfig,
    run.events.length,
    run.events.at(-1),
    slo,
    objective,
    trust,
    gpu_price,
  ];
  // The answers are part of the hash, so a file that is damaged is passed over like one that is out of date.
  const stampOf = (answers: unknown) =>
    createHash("sha256")
      .update(toJson([subject, answers]))
      .digest("hex");
  const path = join(run.directory, FILE);
  const notes = new Map<string, unknown>(fresh ? [] : read(path, stampOf));
  return {
    recall: <Answer>(question: string, compute: () => Answer) => cached(notes, question, compute) as Answer,
    save() {
      const answers = [...notes].filter(([, answer]) => survivesJson(answer));
      replaceFile(path, toJson({ stamp: stampOf(answers), answers }), { durable: false });
    },
  };
}

export function recalling(models: Models, { recall }: ModelNotes): Models {
  return {
    predict: (setups, options) =>
      setups.map((setup) => {
        const compute = () => ({ ...models.predict([setup], options)[0], setup: undefined });
        return { ...recall(toJson([setup, options]), compute), setup } as Prediction;
      }),
    capacity: (cell, against) =>
      recall(toJson(["capacity", cell, against]), () => ({ capacity: models.capacity(cell, against) }))
        .capacity,
    trust: (): Trust => ({
      ...recall("trust", () => {
        const { rows, metricErrors, modes, cells, notes, prior } = models.trust();
        return { rows, metricErrors, modes, cells, notes, prior };
      }),
      verdictAt: (setup) => models.trust().verdictAt(setup),
    }),
    calibration: models.calibration,
  };
}

function read(path: string, stampOf: (answers: unknown) => string): [string, unknown][] {
  try {
    const { stamp, answers } = JSON.parse(readFileSync(path, "utf8"));
    return stamp === stampOf(answers) ? answers : [];
  } catch {
    return [];
  }
}

function survivesJson(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value);
  return typeof value !== "object" || value === null || Object.values(value).every(survivesJson);
}
