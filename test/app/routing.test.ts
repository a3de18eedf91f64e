import { join } from "node:path";
import { expect, test } from "vitest";
import { reportOn } from "../../src/app/conclusion.js";
import { renderMarkdown } from "../../src/report/render/markdown.js";
import { scratch, tuneJson } from "../support/cli.js";

const RESULTS = `model,input_len,output_len,turns,tp,request_rate,ttft_p95_ms
chat,600,50,6,1,10,200
chat,600,50,6,1,20,9000
`;

async function tuned(...flags) {
  const cwd = scratch({ "results.csv": RESULTS });
  const result = await tuneJson(cwd, "results.csv", "--slo", "ttft_p95<500", "--out", "run", ...flags);
  return { status: result.status, run: join(cwd, "run") };
}

test("sessions that were measured on one server do not prove a round-robin fleet", async () => {
  const { status, run } = await tuned("--demand", "40");
  expect(status).toBe("unproven");
  expect((await reportOn(run, {})).report.verdict).toContain("add --routing session");
});

test.each([
  ["--demand", "8"],
  ["--demand", "40", "--routing", "session"],
])("they prove a fleet that keeps sessions together: %s %s", async (...flags) => {
  expect((await tuned(...flags)).status).toBe("met");
});

test("a demand that is given after the run keeps its verdict, and says what the fleet assumes", async () => {
  const { run } = await tuned();
  const { report } = await reportOn(run, { demand: 40 });
  expect(report.status).toBe("met");
  expect(report.caveats.join()).toContain(
    "5 replicas assumes that every turn of a session returns to its replica",
  );
  const sticky = (await reportOn(run, { demand: 40, routing: "session" })).report;
  expect(sticky.caveats.join()).not.toContain("assumes");
  expect(renderMarkdown(sticky)).toContain("must send every turn of a session to the same replica");
});
