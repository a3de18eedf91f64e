import { readFileSync } from "node:fs";
import { join } from "node:path";
import { exportRun } from "../../src/export/export.js";
import { closed, findingsOf } from "../report/findings.js";
import { ROOT, scratch } from "./cli.js";

export const fixture = (name) => join(ROOT, "test/fixtures/deployment", name);
export const fixtureText = (name) => readFileSync(fixture(name), "latin1");

export const WINNER = { model: "Qwen/Qwen3-8B", tp: 2, max_num_seqs: 128, enforce_eager: false };

export const fileOf = (text, name = "llm.yaml", beside = {}) =>
  join(scratch({ [name]: text, ...beside }), name);

/** Patches a file with a run whose only cell is `cell`. */
export const patchFile = (path, cell = WINNER, options = {}) =>
  exportRun(findingsOf([closed(cell, 8, 100, 500, { num_requests: 1000 })]), { patch: path, ...options });

/** `«old|new»` marks all that may change. */
export const sides = (text) => ["$1", "$2"].map((side) => text.replaceAll(/«([^|»]*)\|([^»]*)»/g, side));

/** The text after each replacement, all of which must apply. */
export function replaced(text, ...pairs) {
  return pairs.reduce((rest, [old, next]) => {
    if (!rest.includes(old)) throw new Error(`the text lacks ${old}`);
    return rest.replaceAll(old, () => next);
  }, text);
}
