import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { simulateOnce } from "../../src/app/single-trial.js";
import { readConfigOf } from "../../src/study/model-config.js";
import { scratch, tune } from "../support/cli.js";

const MODEL = "acme/tiny";
const TOKEN = "a-mirror-token-without-prefix";
const CONFIG = JSON.parse(
  readFileSync(new URL("../fixtures/models/harmless-field.json", import.meta.url), "utf8"),
);
let home;

beforeEach(() => {
  home = scratch();
  for (const name of Object.keys(process.env).filter((each) => /^(HF_|HUGGING)/.test(each)))
    vi.stubEnv(name, undefined);
  vi.stubEnv("HF_HOME", home);
});
afterEach(() => vi.unstubAllEnvs());

/** Gives its address, and the path and authorization of each request. */
async function serve(handle) {
  const seen = [];
  const server = createServer(({ url, headers }, response) => {
    seen.push([url, headers.authorization]);
    const [status, body = "", more = {}] = handle(url, headers.authorization);
    response.writeHead(status, more).end(typeof body === "string" ? body : JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, seen, server };
}
async function hub(handle = () => [200, CONFIG]) {
  const mock = await serve(handle);
  vi.stubEnv("HF_ENDPOINT", `${mock.url}/`);
  return mock;
}
function put(path, text) {
  mkdirSync(dirname(join(home, path)), { recursive: true });
  writeFileSync(join(home, path), text);
}
const read = (study = {}, model = MODEL) => readConfigOf(study, { model });

test("the token comes from the variable, else from the file of hf auth login, unless that is turned off", async () => {
  const { seen } = await hub();
  await read();
  put("token", "from-the-file\n");
  await read();
  vi.stubEnv("HF_TOKEN", TOKEN);
  expect(await read()).toEqual({ modelConfig: CONFIG, warnings: [] });
  vi.stubEnv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  await read();
  expect(seen.map(([, sent]) => sent)).toEqual([
    undefined,
    "Bearer from-the-file",
    `Bearer ${TOKEN}`,
    undefined,
  ]);
});

test("the token follows a redirect within the hub, and not one to its storage", async () => {
  vi.stubEnv("HF_TOKEN", TOKEN);
  const storage = await serve(() => [200, CONFIG]);
  const { seen } = await hub((url) => [
    307,
    "",
    { location: url === "/cache" ? `${storage.url}/blob` : "/cache" },
  ]);
  expect((await read()).modelConfig).toEqual(CONFIG);
  expect(seen[1]).toEqual(["/cache", `Bearer ${TOKEN}`]);
  expect(storage.seen).toEqual([["/blob", undefined]]);
});

test.each([
  [{}, MODEL, "main"],
  [{ engine: { kind: "vllm", args: ["--revision=refs/pr/2"] } }, MODEL, "refs%2Fpr%2F2"],
  [{ set: { revision: "awq" } }, "Qwen/Qwen3-8B", "awq"],
  [{ baseline: `vllm serve ${MODEL} --revision v2` }, MODEL, "v2"],
  [{ baseline: "vllm serve acme/other --revision v2" }, MODEL, "main"],
])("%j asks for %s at %s", async (study, model, revision) => {
  const { seen } = await hub();
  await read(study, model);
  expect(seen.map(([url]) => url)).toEqual([`/${model}/resolve/${revision}/config.json`]);
});

test("the cache answers for a revision that it holds, and never with another", async () => {
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  for (const [branch, commit, layers] of [
    ["main", "aaa111", 1],
    ["v2", "bbb222", 2],
  ]) {
    put(`hub/models--acme--tiny/refs/${branch}`, commit);
    put(`hub/models--acme--tiny/snapshots/${commit}/config.json`, JSON.stringify({ layers }));
  }
  expect((await read({ set: { revision: "v2" } })).modelConfig).toEqual({ layers: 2 });
  expect((await read({ set: { revision: "bbb222" } })).modelConfig).toEqual({ layers: 2 });
  expect(await read({ set: { revision: "v3" } })).toEqual({
    warnings: [expect.stringMatching(/v3 is not in the cache/)],
  });
});

test.each([
  [[403, "", { "x-error-code": "GatedRepo" }], /HTTP 403; the model is gated.*token in HF_TOKEN/],
  [[401, "", { "x-error-message": `${TOKEN} has expired` }], /HTTP 401 \(\[redacted\] has expired\)/],
  [[404, "", { "x-error-code": "RevisionNotFound" }], /check the revision main/],
  [[429], /HTTP 429; try again later/],
  [[200, "<html>Sign in</html>"], /answered with a web page/],
])("the hub's answer %j is explained where the config is needed", async (reply, message) => {
  vi.stubEnv("HF_TOKEN", TOKEN);
  await hub(() => reply);
  const study = { model: MODEL, gpu: "h100", workload: { input_len: 100, output_len: 10 } };
  await expect(simulateOnce(study, { request_rate: 1 })).rejects.toThrow(message);
});

test("a hub that is down, and an address with a password, are warnings that hold no secret", async () => {
  const { url, server } = await hub();
  await once(server.close(), "close");
  expect((await read()).warnings.join()).toMatch(/cannot be reached \(ECONNREFUSED\)/);
  vi.stubEnv("HF_ENDPOINT", url.replace("//", `//me:${TOKEN}@`));
  expect((await read()).warnings.join()).toMatch(/^[^@]*HF_ENDPOINT is no plain HTTP address[^@]*$/);
});

test("a plan shows the hub's refusal and the config's guesses, and the run keeps no token", async () => {
  const { vocab_size, ...partial } = { ...CONFIG, model_type: "novel" };
  await hub((_, sent) => (sent === `Bearer ${TOKEN}` ? [200, partial] : [401]));
  const cwd = scratch();
  const plan = () =>
    tune(
      cwd,
      "--slo",
      "ttft_p95<500",
      "--model",
      MODEL,
      "--gpu",
      "h100",
      "--input-len",
      100,
      "--output-len",
      10,
      "--engine",
      "simulated",
      "--budget",
      1,
      "--out",
      "run",
    );
  expect(await plan()).toMatchObject({
    exitCode: 2,
    stderr: expect.stringMatching(/HTTP 401.*hf auth login/),
  });

  put("token", TOKEN);
  const { stdout, stderr } = await plan();
  expect(stdout + stderr).toMatch(/vocab_size\s+=\s+32000,\s+head_dim\s+=\s+128/);
  const files = readdirSync(join(cwd, "run"), { recursive: true, withFileTypes: true }).filter((entry) =>
    entry.isFile(),
  );
  expect(
    [
      stdout,
      stderr,
      ...files.map(({ parentPath, name }) => readFileSync(join(parentPath, name), "utf8")),
    ].join(),
  ).not.toContain(TOKEN);
});
