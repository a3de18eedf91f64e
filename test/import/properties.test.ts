import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { InputError } from "../../src/domain/errors.js";
import { roleOf } from "../../src/domain/point.js";
import { formatCsv, formatPointsCsv } from "../../src/import/tables/write-csv.js";
import { readTrace } from "../../src/import/traces/read-trace.js";
import { parseYaml } from "../../src/io/yaml.js";
import { FIXTURES, fileOf, read } from "./support.js";

const seed = 1;
const awkward = [
  "0.10",
  "8",
  "true",
  "none",
  "None",
  "N/A",
  "=1+1",
  "-x",
  "'q",
  " pad ",
  "a,b",
  'a"b',
  "a\nb",
  "#1",
  "Total",
  "OOM",
  "tp2",
  "é–漢",
  "1,234",
  "```",
];
const text = fc.oneof(fc.constantFrom(...awkward), fc.string({ minLength: 1 }));
const positive = fc.double({ min: 1e-7, max: 1e22, noNaN: true });
const point = fc.record(
  {
    model: text,
    engine_version: text,
    kv_connector: text,
    own_knob: fc.oneof(text, fc.boolean(), fc.integer()),
    batch_size: fc.integer(),
    tp: fc.integer({ min: 1, max: 64 }),
    enforce_eager: fc.boolean(),
    burstiness: fc.constantFrom(0.5, 1),
    request_rate: fc.oneof(positive, fc.constant("inf")),
    "ttft_p99.9_ms": positive,
    output_tok_s: positive,
    label: text,
    source: fc.constant("old.csv:3"),
  },
  { requiredKeys: ["output_tok_s", "source"] },
);

test("points that are written read back the same", async () => {
  const path = fileOf("", "tp4_mns8.csv");
  const property = fc.asyncProperty(fc.array(point, { minLength: 1, maxLength: 4 }), async (points) => {
    writeFileSync(path, formatPointsCsv(points));
    // Figures drawn at random seldom fit each other, which earns them a doubt.
    expect((await read(path)).points.map(({ doubt: _, ...rest }) => rest)).toEqual(points);
  });
  await fc.assert(property, { seed, numRuns: 300 });
});

test("text stays text in a spreadsheet, and numbers stay numbers", () => {
  expect(formatCsv([{ a: "=cmd()", b: -1.5, "@c": "-1" }], ["a", "b", "@c", "d"])).toBe(
    "a,b,'@c,d\n'=cmd(),-1.5,'-1,\n",
  );
});

test("a simulated point does not become a measurement by being saved", async () => {
  const { measurements } = await read(
    fileOf(formatPointsCsv([{ concurrency: 1, output_tok_s: 9, evidence: "simulated" }])),
  );
  expect(measurements[0].basis).toBe("simulated");
});

const pieces = [
  "",
  "\n",
  ",",
  ";",
  "|",
  '"',
  "{",
  "}",
  "[",
  "]",
  ":",
  "-",
  "0",
  "null",
  "1e999",
  "\0",
  "__proto__",
  "constructor",
  "\\",
  "*a",
  "&a ",
];

/** A sample with a few stretches replaced, and perhaps cut short. */
function mutated(samples: string[]) {
  const edit = fc.tuple(
    fc.double({ min: 0, max: 1, noNaN: true }),
    fc.nat(),
    fc.nat(12),
    fc.constantFrom(...pieces),
  );
  return fc
    .tuple(fc.constantFrom(...samples), fc.array(edit, { minLength: 1, maxLength: 4 }))
    .map(([sample, edits]) =>
      edits.reduce((now, [share, offset, length, piece]) => {
        const at = (offset * 7919) % (now.length + 1);
        return now.slice(0, at) + piece + (share === 1 ? "" : now.slice(at + length));
      }, sample),
    );
}

async function expectResultOrRefusal(samples: string[], numRuns: number, check: (path: string) => unknown) {
  const path = fileOf("");
  const property = fc.asyncProperty(mutated(samples), async (content) => {
    writeFileSync(path, content);
    try {
      await check(path);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      expect(error.message).toContain(path);
    }
  });
  await fc.assert(property, { seed, numRuns });
}

test("mutated results give sound points or a clean error", async () => {
  const files = [FIXTURES, "configs/data"].flatMap((folder) =>
    readdirSync(folder, { recursive: true })
      .filter((name) => /\.[a-z]+$/.test(name) && statSync(`${folder}/${name}`).size < 20_000)
      .map((name) => readFileSync(`${folder}/${name}`, "utf8")),
  );
  await expectResultOrRefusal(files, 800, async (path) => {
    for (const [key, value] of (await read(path)).points.flatMap(Object.entries)) {
      if (roleOf(key) === "result" && key !== "pass_rate_limits" && !(value >= 0))
        expect.fail(`${key} is ${value}`);
      if (typeof value === "number" && !Number.isFinite(value)) expect.fail(`${key} is ${value}`);
    }
  });
});

test("mutated traces give ordered requests or a clean error", async () => {
  const samples = [
    "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-01-01 10:00:00.5,10,2\n2024-01-01 10:00:01.5,30,4\n",
    '{"timestamp": 0, "input_length": 600, "output_length": 5, "hash_ids": [0, 1]}\n'.repeat(3),
  ];
  await expectResultOrRefusal(samples, 400, async (path) => {
    const { requests } = (await readTrace(path)).trace;
    expect(
      requests.every(
        ({ arrivalMs }, i) => Number.isFinite(arrivalMs) && arrivalMs >= (requests[i - 1]?.arrivalMs ?? 0),
      ),
    ).toBe(true);
  });
});

test("mutated YAML gives a value or a clean error", async () => {
  const samples = ["slo: [ttft_p95<500]\nspace: &a\n  tp: [1, 2]\nset: {<<: *a, gpu: H100}\n"];
  await expectResultOrRefusal(samples, 400, (path) =>
    JSON.stringify(parseYaml(readFileSync(path, "utf8"), path).value),
  );
});
