import { randomNormal } from "d3-random";
import { expect, test } from "vitest";
import { parseSlo } from "../../src/domain/slo.js";
import { boundOf } from "../../src/judge/bound.js";
import { seededRandom } from "../../src/math/random.js";
import { percentile } from "../../src/math/stats.js";

const RUNS = 300;

/** One request in ten falls in a slow spell. Spells of `length` requests give a design effect of about 1.4 × `length`. */
function spells(length, count, seed) {
  const random = seededRandom(seed, length);
  const noise = randomNormal.source(random)(0, 0.15);
  let slowdown = random() < 0.1 ? 1 + 2 * random() : 1;
  return Float64Array.from({ length: count }, () => {
    if (slowdown > 1) slowdown = random() < 1 / length ? 1 : slowdown;
    else if (random() < 1 / 9 / length) slowdown = 1 + 2 * random();
    return 20 * slowdown * Math.exp(noise());
  });
}

function bound(samples, text) {
  const slo = parseSlo(text);
  const timings = { ttftMs: samples, tpotMs: samples, e2eMs: samples };
  return boundOf(timings, slo.terms[0], slo, { kind: "rate", value: 5 });
}

test.each([
  ["ttft", 4, 500],
  ["tpot", 6, 500],
  ["tpot", 12, 1400],
])(
  "a %s limit that 7 in 100 miss, in spells of %i, is seldom proven by %i requests",
  (latency, length, count) => {
    const slo = `${latency}_p95<${percentile(spells(length, 200_000, "truth"), 93).toFixed(2)}`;
    const bounds = Array.from({ length: RUNS }, (_, seed) => bound(spells(length, count, seed), slo));
    expect(bounds.filter((share) => share < 1).length).toBeLessThanOrEqual(0.04 * RUNS);
  },
);

test("the assumed clustering decides a short trial's bound, and gives way to a long trial's own", () => {
  const extraForTpot = (count) => {
    const samples = Float64Array.from({ length: count }, randomNormal.source(seededRandom(1))(100, 20));
    return bound(samples, "tpot_p95<135") / bound(samples, "ttft_p95<135") - 1;
  };
  expect(extraForTpot(400)).toBeGreaterThan(0.01);
  expect(extraForTpot(8000)).toBeLessThan(0.002);
});
