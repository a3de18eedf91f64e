/**
 * Hours of production, for `tune check` and for the alert rules. Each gives its replicas as functions of the minute
 * (see `scrapesOf`), what check says under ttft_p95<500, and the alerts that fire at some time. The demand is 2 requests/s
 * unless stated.
 */
import { range } from "d3-array";

const serve = (count = 120, more = {}) => ({
  requests: [[{}, count]],
  replies: { 200: count },
  held: 2,
  ...more,
});
const slow = (count, ttftMs, more) => serve(count, { requests: [[{ ttftMs }, count]], ...more });
const between =
  (from, until, during, otherwise = () => serve()) =>
  (i) =>
    i >= from && i < until ? during(i) : otherwise(i);
const restartAt = (minute) => (i) => serve(120, { restarts: i === minute && "vllm" });
const life = (from, until, serving = () => serve()) => between(from, until, serving, () => ({ down: true }));
const crashLoop = (down) => (i) => (i % 6 >= 2 ? { down } : serve(120, { restarts: i % 6 === 0 && "vllm" }));
const FAILING = { down: "failing" };

export const BAD_HOURS = {
  "the only replica hangs for 40 minutes and is restarted": {
    replicas: [between(10, 50, () => ({ held: 40 }), restartAt(50))],
    said: /^unproven \| 1 replica held requests and produced next to no tokens for 40 min \(r0, from 2025-03-10T11:10:00Z\), so about 4,800 requests.*1 replica restarted/,
    alerts: ["ReplicaStalled"],
  },
  "it hangs while it is empty, and its traffic returns with its restart": {
    replicas: [between(10, 50, () => ({}), restartAt(50))],
    said: /^unproven \| .*served nothing until they were restarted, for 40 min.*about 4,800 requests/,
  },
  "it is down for the first 45 minutes": {
    replicas: [life(45, 60)],
    said: /^unproven \| no replica reported for 75% of the window.*about 5,400 requests/,
    alerts: ["MetricsMissing"],
  },
  "it is down 4 minutes in every 6": {
    replicas: [(i) => crashLoop(true)(i + 2)],
    said: /^unproven \| no replica reported for 5[\d.]+% of the window/,
    alerts: ["Outage"],
  },
  "it fails its scrapes 4 minutes in every 6, and is scraped every 15 s": {
    replicas: [(i) => crashLoop("failing")(i + 2)],
    scrapesPerMinute: 4,
    said: /^unproven \| .*no replica reported for 6[\d.]+% of the window/,
  },
  "it is down every other minute, and keeps its counters": {
    replicas: [(i) => (i % 2 === 0 ? FAILING : serve())],
    said: /^unproven \| no replica reported for 5[\d.]+% of the window/,
  },
  "it restarts every 5 minutes with 30 requests in flight": {
    replicas: [(i) => serve(120, { held: 30, restarts: i % 5 === 4 && "vllm" })],
    said: /^unproven \| replicas restarted or left while they held about 360 requests/,
  },
  "throughput collapses for half an hour with 500 requests waiting": {
    replicas: [between(15, 45, () => slow(3, 9000, { waiting: 500 }))],
    said: /^unproven \| 1 replica fell behind, with up to 500 requests waiting, for 29 min.*about 3,[34]00 requests/,
    alerts: ["Backlog", "SloMissed"],
  },
  "throughput collapses with 300 requests running and none waiting": {
    replicas: [between(15, 45, () => serve(3, { held: 300 }))],
    said: /^unproven \| 1 replica held requests and produced next to no tokens/,
    alerts: ["ReplicaStalled"],
  },
  "500 requests wait and leave unserved, while newer ones are served at once": {
    replicas: [between(15, 45, () => serve(120, { waiting: 500 }))],
    said: /^unproven \| 1 replica fell behind.*about 500 requests/,
    alerts: ["Backlog"],
  },
  "2,700 requests are still waiting at the end": {
    replicas: [between(45, 60, (i) => serve(120, { waiting: 180 * (i - 44) }))],
    said: /^not-met \| ttft_p95 is above 60,000 ms.*2,700 requests still waited at the end/,
    alerts: ["Backlog"],
  },
  "2,700 requests arrive in the last minute": {
    replicas: [between(59, 60, () => serve(120, { waiting: 2700 }))],
    said: /^unproven \| 2,700 requests still waited at the end/,
  },
  "the TTFT series stops after 15 minutes": {
    replicas: [between(15, 60, () => serve(120, { without: /time_to_first/ }))],
    said: /^unproven \| some replicas did not report ttft, which ttft_p95 needs, for 7[\d.]+% of the requests/,
    alerts: ["LatencyMissing"],
  },
  "the ITL buckets stop after 15 minutes": {
    replicas: [between(15, 60, () => serve(120, { without: /inter_token.*bucket/ }))],
    slo: "itl_p95<50",
    said: /^unproven \| some replicas did not report itl/,
  },
  "half of all calls get a 5xx": {
    replicas: [() => serve(120, { replies: { 200: 120, 500: 120 } })],
    said: /^not-met \| error_rate is 50%/,
    alerts: ["SloMissed"],
  },
  "SGLang answers a tenth of all calls with 503": {
    replicas: [() => serve(108, { replies: { 200: 108, 503: 12 } })],
    release: "sglang",
    said: /^not-met \| error_rate is 10%/,
    alerts: ["SloMissed"],
  },
  "800 calls get the first 5xx between two scrapes": {
    replicas: [between(30, 31, () => serve(120, { replies: { 200: 120, 500: 800 } }))],
    said: /^not-met \| error_rate is 10%/,
  },
  "a fifth of the clients hang up before their first token": {
    replicas: [() => serve(120, { replies: { 200: 150 } })],
    said: /^unproven \| .*given up by clients/,
  },
  "one of two replicas hangs for 20 minutes": {
    replicas: [() => serve(), between(20, 40, () => ({ held: 40 }), restartAt(40))],
    said: /^unproven \| 1 replica held requests.*\(r1,.*about 2,400 requests/,
    alerts: ["ReplicaStalled"],
  },
  "one of two replicas goes down, and its traffic with it": {
    replicas: [() => serve(), between(25, 60, () => FAILING)],
    said: /^unproven \| replicas were down.*about 4,\d00 requests.*1 replica went down and did not come back \(r1\)/,
    alerts: ["ReplicaDown"],
  },
  "one of two replicas is down for the first 45 minutes, and its traffic with it": {
    replicas: [() => serve(), between(0, 45, () => FAILING)],
    said: /^unproven \| replicas were down.*about 5,\d00 requests.*stopped reporting for a while \(r1\)/,
  },
  "a replica leaves with 900 requests waiting": {
    replicas: [
      between(30, 60, () => serve(240)),
      life(
        0,
        30,
        between(29, 30, () => serve(120, { waiting: 900 })),
      ),
    ],
    said: /^unproven \| replicas restarted or left while they held about 780 requests/,
  },
  "a rollout stops the old replica 5 minutes before the new one serves": {
    replicas: [life(0, 30), life(35, 60)],
    said: /^unproven \| no replica reported for [678][\d.]*% of the window/,
    alerts: ["Outage"],
  },
};

/** No alert fires in these, unless it is listed. */
export const GOOD_HOURS = {
  steady: { replicas: [() => serve()], said: /^met$/ },
  "idle for 40 minutes": { replicas: [between(10, 50, () => ({}))], said: /^met$/ },
  "a rollout of the only replica": {
    replicas: [life(0, 30), between(25, 30, () => FAILING, life(30, 60))],
    said: /^met$/,
  },
  "a rollout of three replicas with long requests in flight, scraped every 15 s": {
    replicas: range(3).flatMap((n) => {
      const busy = () => serve(120, { requests: [[{ output: 600 }, 120]], held: 60, waiting: 1 });
      return [life(0, 20 + 5 * n, busy), life(20 + 5 * n, 60, busy)];
    }),
    scrapesPerMinute: 4,
    said: /^met( \| Requests are heavier.*)?$/,
  },
  "two replicas restart in turn, and each takes over for the other": {
    replicas: [
      between(
        20,
        25,
        () => FAILING,
        between(30, 35, () => serve(240), restartAt(25)),
      ),
      between(
        30,
        35,
        () => FAILING,
        between(20, 25, () => serve(240), restartAt(35)),
      ),
    ],
    said: /^met \| .*2 replicas restarted \(r0, r1\)\.$/,
  },
  "scaled up for a rush and down again": {
    replicas: [() => serve(), life(15, 40), life(20, 35)],
    said: /^met$/,
  },
  "scaled down as the traffic falls": {
    replicas: [(i) => serve(120 - i), life(0, 20)],
    said: /^met \| 1 replica left without a successor.*\(r1\)\.$/,
  },
  "a replica dies, and the other takes over": {
    replicas: [between(25, 60, () => serve(240)), between(25, 60, () => FAILING)],
    said: /^met \| 1 replica went down and did not come back \(r1\)\.$/,
    alerts: ["ReplicaDown"],
  },
  "two scrapes time out while the replica serves": {
    replicas: [(i) => serve(120, { down: (i === 10 || i === 40) && "failing" })],
    said: /^met$/,
  },
  "a burst queues for two minutes, and its slow requests are counted": {
    replicas: [between(30, 32, () => slow(130, 20_000, { waiting: 40 }))],
    said: /^met( \| At the peak.*)?$/,
    alerts: ["SloMissed"],
  },
  "a few requests that each take 5 minutes": {
    replicas: [(i) => (i % 5 === 4 ? serve(6, { held: 6 }) : { held: 6, tokens: 9000 })],
    said: /^met$/,
  },
  "a few calls get a 5xx, and many a 4xx": {
    replicas: [(i) => serve(120, { replies: { 200: 120, 400: 30, 500: i % 2 } })],
    said: /^met \| 20% of calls got a 4xx/,
  },
};

export function replicasOf({ replicas, release, scrapesPerMinute }, labels) {
  return replicas.map((minute, n) => ({
    labels: { model_name: "chat", job: "serving", instance: `r${n}`, ...labels },
    minutes: 60,
    withUp: true,
    minute,
    release,
    scrapesPerMinute,
  }));
}
