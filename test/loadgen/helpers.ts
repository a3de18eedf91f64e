import { expect, onTestFinished } from "vitest";
import { parseSlo } from "../../src/domain/slo.js";
import { runLoad } from "../../src/loadgen/run-load.js";
import { startTestServer } from "../support/test-server.mjs";

export const never = new AbortController().signal;

/** Runs of the generator begin with two one-token requests, which show what a word costs. */
export const FIRST_REQUESTS = 2;

/** For tests that read the wall clock, which one pause of a busy machine can spoil. Never for a test of a false `met`. */
export const CLOCKED = { retry: 2 };

export async function serve(options = {}) {
  const server = await startTestServer(options);
  onTestFinished(server.close);
  return server;
}

export function load(server, { slo, trial, signal = never, ...options } = {}) {
  return runLoad(
    {
      url: server.url,
      model: "test-model",
      setup: { concurrency: 4 },
      workload: { inputLen: 64, outputLen: 6 },
      seed: 1,
      ...(slo ? { slo: parseSlo(slo), trial } : { requests: 8, trial: { warmup_requests: 0, ...trial } }),
      ...options,
    },
    signal,
  );
}

export async function measured(server, options = {}) {
  const outcome = await load(server, options);
  expect(outcome.message).toBeUndefined();
  return outcome;
}

export function expectWithin(value, low, high) {
  expect(value).toBeGreaterThanOrEqual(low);
  expect(value).toBeLessThanOrEqual(high);
}
