import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { evaluate } from "../../../src/launch/runner/evaluation.js";
import { scratch } from "../../support/cli.js";
import { living, never } from "../../support/live.js";

async function run(command, { timeout, ...more } = {}) {
  const cwd = scratch();
  const logPath = join(cwd, "accuracy.log");
  const options = { url: "http://127.0.0.1:1", model: "it's {url}", cwd, logPath, secrets: [], ...more };
  return {
    ...(await evaluate({ command, timeout }, options, never)),
    log: () => readFileSync(logPath, "utf8"),
  };
}

test.each([
  ["step 1 of 2\n0.75\n\n", 0.75],
  ["gsm8k accuracy: 0.8", 0.8],
  ["score=81.5%", 0.815],
  ["\u001b[32m-1.5e-2\u001b[0m", -0.015],
])("%j gives %d", async (output, score) => {
  expect(await run(["printf", "%s", output])).toMatchObject({ score });
});

test.each([
  [["echo", "0.81 ± 0.01"], "more than one number"],
  [["echo", "null"], "no number"],
  [["sh", "-c", "echo 0.9; exit 1"], "exit code 1"],
  [["no-such-evaluation"], "could not be started"],
])("%j gives no score", async (command, words) => {
  const { score, scoreError } = await run(command);
  expect([score, scoreError]).toEqual([undefined, expect.stringMatching(words)]);
});

test("the command gets the model's name as it is and the server's key, and its log holds no key", async () => {
  const script = 'echo "$1" "$OPENAI_API_KEY"; printf %s "$OPENAI_API_KEY" | wc -c';
  const apiKey = "a-key-for-this-test";
  const { score, log } = await run(["sh", "-c", script, "sh", "{model}"], { apiKey, secrets: [apiKey] });
  expect(score).toBe(apiKey.length);
  expect(log()).toContain("it's {url}");
  expect(log()).not.toContain(apiKey);
});

test("a command that overruns is stopped with its children", async () => {
  const { scoreError, log } = await run(["sh", "-c", "sleep 600 & echo $!; wait"], { timeout: "2s" });
  expect(scoreError).toMatch("stopped after 2s");
  expect(await living([Number(log())])).toEqual([]);
});
