import { join } from "node:path";
import { expect, test } from "vitest";
import { refuseReplacing } from "../../src/cli/out-file.js";
import { scratch } from "../support/cli.js";

const KINDS = {
  "a.yaml": "# The result.\napiVersion: apps/v1\nkind: Deployment\n",
  "compose.yaml": "services:\n  llm: {image: vllm/vllm-openai}\n",
  "vllm.yaml": "model: a/b\nmax-num-seqs: 8\n",
  "rules.yaml": "groups: []\n",
  "tune.yaml": "model: a/b\nslo: ttft_p95<500\n",

  "command.txt": "vllm serve a/b --max-num-seqs 8\n",
  "start.sh": "#!/bin/sh\nvllm serve a/b\n",
  "report.md": "# Result\n\n## Answer\n",
  "report.html": "<!doctype html>\n",
  "points.csv": "model,tp\na,1\n",
  "result.json": '{"summary": []}',
  "notes.txt": "Ours.\n",
};

test("--out replaces a file of the kind that it writes, and no other", () => {
  const folder = scratch({ ...KINDS, "other.yaml": "name: ours\n", empty: "" });
  for (const [name, text] of Object.entries(KINDS)) {
    const replaces = (other) => {
      try {
        return refuseReplacing(join(folder, other), text) ?? true;
      } catch (error) {
        expect(error.message).toMatch(/--out is .* name another file/);
        return false;
      }
    };
    expect([...Object.keys(KINDS), "other.yaml", "empty", "new"].filter(replaces)).toEqual([
      name,
      "empty",
      "new",
    ]);
  }
});

test("a run's own files stay, and an export may be kept beside them", () => {
  const folder = scratch({ ...KINDS, "journal.jsonl": "" });
  for (const name of ["report.md", "points.csv", "journal.jsonl"])
    expect(() => refuseReplacing(join(folder, name), KINDS[name] ?? "")).toThrow(/belongs to the run/);
  expect(() => refuseReplacing(join(folder, "a.yaml"), KINDS["a.yaml"])).not.toThrow();
});
