/** Trials on one server that is already running. */
import { InputError } from "../../domain/errors.js";
import { candidatesIn, requireCandidates, statedLoad } from "../candidates.js";
import { requireWorkload } from "../subject.js";
import type { TrialSource } from "../trial-source.js";
import { DEFAULT_SOURCE, REAL_SERVERS } from "./defaults.js";

export const url: TrialSource = {
  ...DEFAULT_SOURCE,
  ...REAL_SERVERS,
  name: "url",
  words: {
    ...REAL_SERVERS.words,
    whyNoCommand: "the server was already running, and its flags cannot be read",
  },
  candidates: (run, known) =>
    candidatesIn(run, known, { engine_version: known.engineVersion, gpus: known.study.gpus }),

  check(run, problem) {
    const { study, scenario, trace } = run;
    if (statedLoad(study)?.max === undefined) {
      throw new InputError(
        "the server at --url may be serving real traffic, so a load ceiling is required; " +
          "give --max-rate or --max-concurrency, or a max under load in the study",
      );
    }
    if (study.space ?? study.extra_space) {
      throw new InputError(
        `a running server's settings cannot be changed; remove ${study.space ? "space" : "extra_space"}, or use --engine in place of --url`,
      );
    }
    requireWorkload(study, scenario, trace);
    requireCandidates(run, problem);
  },

  async measurer({ study, scenario, trace }) {
    const { url = "", parallel = 1, trial } = study;
    if (parallel > 1)
      throw new InputError("trials on one server would disturb each other; remove --parallel");
    if (/\/\/[^/]*@|[?#]/.test(url)) {
      throw new InputError(
        "the URL holds credentials or a query, which would be stored; put the key in OPENAI_API_KEY",
      );
    }
    const { urlMeasurer } = await import("../../loadgen/url-measurer.js");
    return urlMeasurer({
      url,
      model: scenario.model,
      workload: requireWorkload(study, scenario, trace),
      trial,
    });
  },
};
