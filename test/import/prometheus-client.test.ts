import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { InputError } from "../../src/domain/errors.js";
import { Prometheus } from "../../src/import/prometheus/client.js";
import { scratch, tune } from "../support/cli.js";
import { PROMTOOL, startPrometheus } from "../support/prometheus.js";

const TOKEN = "s3cret-of-the-test";
afterEach(() => vi.unstubAllEnvs());

async function serve(handle) {
  const server = createServer(async (request, response) => {
    const [status, body, headers] = await handle(request);
    response.writeHead(status, headers).end(typeof body === "string" ? body : JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
const success = (result, more = {}) => [200, { status: "success", data: { result }, ...more }];

test.each([
  [() => [401, "no"], true, /refused the request \(HTTP 401\); check the token in PROMETHEUS_TOKEN/],
  [() => [200, "<html>Sign in</html>"], true, /did not answer as Prometheus does/],
  [() => [302, "", { location: "/login" }], true, /HTTP 302.*login page/],
  [() => [502, "Bad Gateway"], false, /not answering \(HTTP 502\)/],
  [
    ({ headers }) => [
      422,
      { status: "error", error: `too many samples for ${headers.authorization.slice(7)}` },
    ],
    false,
    /too many samples for \[redacted\].*shorter --window/,
  ],
])("a bad reply is told with its remedy, and without the token (%#)", async (handle, isInput, message) => {
  vi.stubEnv("PROMETHEUS_TOKEN", TOKEN);
  const error = await new Prometheus(await serve(handle)).at(1, "up").catch((thrown) => thrown);
  expect(error.message).toMatch(message);
  expect(error.message).not.toContain(TOKEN);
  expect(error instanceof InputError).toBe(isInput);
});

test("an address with a password is refused without being repeated", () => {
  expect(() => new Prometheus(`http://me:${TOKEN}@127.0.0.1:9`)).toThrow(
    /^the Prometheus URL holds credentials[^@]*$/,
  );
  expect(() => new Prometheus("127.0.0.1:9")).toThrow(/not an HTTP address/);
});

test("with a user, the token is its password; a path is kept; values that are no numbers are dropped", async () => {
  vi.stubEnv("PROMETHEUS_TOKEN", "open sesame");
  vi.stubEnv("PROMETHEUS_USER", "Aladdin");
  const url = await serve(({ url: path, headers }) =>
    success(
      ["NaN", "+Inf", "2"].map((value) => ({
        metric: { path, auth: headers.authorization },
        value: [1, value],
      })),
      { warnings: ["a store is down"] },
    ),
  );
  const prometheus = new Prometheus(`${url}/prom/api/v1/`);
  const labels = { path: "/prom/api/v1/query?query=up&time=1", auth: "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==" };
  expect(await prometheus.at(1, "up")).toEqual([{ labels, value: 2 }]);
  expect([...prometheus.warnings]).toEqual(["a store is down"]);
});

test("a partial answer of VictoriaMetrics is a warning", async () => {
  const prometheus = new Prometheus(
    await serve(({ url }) => success([], { isPartial: url.includes("lost") })),
  );
  await prometheus.at(1, "whole");
  expect(prometheus.warnings.size).toBe(0);
  await prometheus.at(1, "lost");
  expect([...prometheus.warnings]).toEqual(["a storage node did not answer"]);
});

test("Mimir is told the tenant, and the user is told when it lacks one", async () => {
  const url = await serve(({ headers }) =>
    headers["x-scope-orgid"] === "team-a" ? success([{ metric: {}, value: [1, "7"] }]) : [401, "no org id\n"],
  );
  await expect(new Prometheus(url).at(1, "up")).rejects.toThrow(/name yours with --tenant/);
  expect(await new Prometheus(url, undefined, "team-a").at(1, "up")).toEqual([{ labels: {}, value: 7 }]);
});

test("a redirect does not take the token to another server", async () => {
  vi.stubEnv("PROMETHEUS_TOKEN", TOKEN);
  const other = vi.fn(() => success([]));
  const location = await serve(other);
  await expect(new Prometheus(await serve(() => [307, "", { location }])).at(1, "up")).rejects.toThrow(
    /HTTP 307/,
  );
  expect(other).not.toHaveBeenCalled();
});

test.skipIf(!PROMTOOL)(
  "a run reads through a gateway with the token, and neither stores nor shows it",
  async () => {
    const until = "2025-03-10T12:00:00Z";
    const labels = { model_name: "Qwen/Qwen3-8B", instance: "a" };
    const prometheus = await startPrometheus({
      replicas: [{ labels, until, minutes: 10, minute: () => ({ requests: [[{}, 60]] }) }],
    });
    onTestFinished(prometheus.stop);
    const gateway = await serve(async ({ url, headers }) => {
      if (headers.authorization !== `Bearer ${TOKEN}`) return [401, ""];
      return [200, { ...(await (await fetch(prometheus.url + url)).json()), warnings: [`saw ${TOKEN}`] }];
    });
    const cwd = scratch();
    const study = ["--slo", "ttft_p95<500", "--gpu", "h100", "--engine", "simulated", "--budget", 1];
    const run = () =>
      tune(cwd, ...study, "--prometheus", gateway, "--window", "10m", "--until", until, "--out", "run");
    expect(await run()).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("put a token in PROMETHEUS_TOKEN"),
    });

    vi.stubEnv("PROMETHEUS_TOKEN", TOKEN);
    const { stdout, stderr } = await run();
    const files = readdirSync(join(cwd, "run"), { recursive: true, withFileTypes: true }).filter((entry) =>
      entry.isFile(),
    );
    const everything = [
      stdout,
      stderr,
      ...files.map(({ parentPath, name }) => readFileSync(join(parentPath, name), "utf8")),
    ].join();
    expect(everything).toContain("saw [redacted]");
    expect(everything).not.toContain(TOKEN);
  },
);
