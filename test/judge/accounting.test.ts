/** Random fleets, simulated request by request, so that what users suffered is known apart from the metrics. */
import { range } from "d3-array";
import { expect, test } from "vitest";
import { parseSlo } from "../../src/domain/slo.js";
import { accountFor } from "../../src/judge/accounting.js";
import { judgeProduction } from "../../src/judge/production.js";
import { seededRandom } from "../../src/math/random.js";

const SLO = parseSlo("ttft_p95<500");
const HOUR = 3600;
const TOKENS_PER_SECOND = 30;
const CLIENT_TIMEOUT = 60;

/**
 * Steps through an hour by seconds. `state(replica, time)` is "serving", "draining" (it gets no new requests), "absent",
 * "down" (it fails its scrapes and its requests), "hung", or "starved" (it starts a twentieth of its usual requests).
 */
function simulate({ random, size, rate, lifetime, interval, state }) {
  const fresh = () => ({
    finished: 0,
    firstTokens: 0,
    laterTokens: 0,
    ttftSeconds: 0,
    running: [],
    waiting: [],
  });
  const replicas = range(size).map((n) => ({
    name: `r${n}`,
    scrapes: [],
    downAt: new Set(),
    phase: Math.floor(random() * interval),
    now: fresh(),
  }));
  const nextGap = () => -Math.log(random());
  const seen = { arrived: 0, fast: 0, slow: 0, finished: 0 };
  for (let time = -300; time <= HOUR; time++) {
    const states = range(size).map((n) => state(n, time));
    const targets = replicas.filter((_, n) => !["absent", "draining"].includes(states[n]));
    for (let gap = nextGap(); gap < rate(time); gap += nextGap()) {
      seen.arrived += time > 0;
      targets[Math.floor(random() * targets.length)]?.now.waiting.push(time);
    }
    replicas.forEach((replica, n) => {
      if (states[n] === "down") replica.downAt.add(time);
      if (states[n] === "down" || states[n] === "absent") {
        replica.now = fresh();
        return;
      }
      const { now } = replica;
      now.waiting = now.waiting.filter((arrival) => time - arrival < CLIENT_TIMEOUT);
      if (states[n] !== "hung") {
        const starts =
          states[n] === "starved" ? Number(random() < rate(time) / size / 20) : now.waiting.length;
        for (const arrival of now.waiting.splice(0, starts)) {
          now.firstTokens++;
          now.ttftSeconds += time - arrival + 0.1;
          now.running.push(time + lifetime * (0.5 + random()));
          seen[arrival === time ? "fast" : "slow"] += time > 0;
        }
        now.laterTokens += TOKENS_PER_SECOND * now.running.length;
        const ended = now.running.filter((end) => end <= time).length;
        now.running = now.running.filter((end) => end > time);
        now.finished += ended;
        seen.finished += time > 0 ? ended : 0;
      }
      if (time > -interval && (time + interval) % interval === replica.phase)
        replica.scrapes.push({ ...now, time, running: now.running.length, waiting: now.waiting.length });
    });
  }
  const none = { bins: [], sum: 0, unseen: 0 };
  const bins = [
    { low: 0, high: 250, count: seen.fast },
    { low: 1000, high: 80_000, count: seen.slow },
  ];
  const served = {
    requests: seen.finished,
    failures: 0,
    aborts: 0,
    ttft: { ...none, bins },
    itl: none,
    outputLengths: none,
  };
  const history = {
    start: 0,
    end: HOUR,
    stepSeconds: 1,
    replicas: replicas.filter(({ scrapes }) => scrapes.length > 0),
  };
  const { status, reasons } = judgeProduction(
    { served, queryWarnings: [] },
    SLO,
    accountFor(history, served, SLO),
  );
  return { status, reasons, missShare: 1 - seen.fast / seen.arrived };
}

function fleet(seed) {
  const random = seededRandom(`fleet ${seed}`);
  const pick = (...choices) => choices[Math.floor(random() * choices.length)];
  const [size, perReplica, swing, shift] = [pick(1, 2, 4), pick(0.3, 1, 4), pick(0, 0.3, 0.6), 6 * random()];
  const rate = (time) => size * perReplica * (1 + swing * Math.sin(shift + time / 900));
  return { random, pick, size, rate, lifetime: pick(1, 10, 60), interval: pick(15, 30, 60) };
}

test.each(["steady", "idle", "rolled out", "autoscaled"])("a healthy fleet that is %s stays met", (kind) => {
  for (const seed of range(25)) {
    const base = fleet(`${kind} ${seed}`);
    const { size, lifetime, random } = base;
    const at = 300 + Math.floor(1500 * random());
    const until = (end, time) =>
      time < end ? "serving" : time < end + 1.5 * lifetime + 2 ? "draining" : "absent";
    const changes = {
      steady: { state: () => "serving" },
      idle: { state: () => "serving", rate: (time) => (time > at && time < at + 1200 ? 0 : base.rate(time)) },
      "rolled out": {
        size: 2 * size,
        state: (n, time) =>
          n < size ? until(at + 240 * n, time) : time < at + 240 * (n - size) ? "absent" : "serving",
      },
      autoscaled: {
        size: size + 2,
        state: (n, time) => (n < size ? "serving" : time < at ? "absent" : until(at + 300 * n, time)),
      },
    }[kind];
    expect({ seed, ...simulate({ ...base, ...changes }) }).toMatchObject({
      seed,
      status: "met",
      reasons: [],
      missShare: 0,
    });
  }
});

test.each(["down", "hung", "starved"])(
  "a fleet whose users suffer from a replica that is %s is never met",
  (fault) => {
    const outcomes = range(40).map((seed) => {
      const base = fleet(`${fault} ${seed}`);
      const { pick, random } = base;
      const [from, period] = [Math.floor(3000 * random()), pick(360, 900, HOUR)];
      const seconds = period * pick(0.2, 0.4, 0.65);
      const state = (n, time) =>
        n === 0 && time >= from && (time - from) % period < seconds ? fault : "serving";
      return { seed, ...simulate({ ...base, state }) };
    });
    const suffered = outcomes.filter(({ missShare }) => missShare > 0.05);
    expect(suffered.length).toBeGreaterThan(15);
    expect(suffered.filter(({ status }) => status === "met")).toEqual([]);
  },
);
