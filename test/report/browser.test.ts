/** Opens the reports of the bundled studies in a real browser. */
import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { buildReport } from "../../src/report/build-report.js";
import { renderHtml } from "../../src/report/render/html.js";
import { findTool } from "../support/tools.js";
import { AWKWARD_NAME, awkwardFindings } from "./findings.js";

const executablePath = findTool("chromium");
const MAIN = join(process.env.SLOTUNE_DIST ?? "dist", "cli/main.js");
const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

/** Each study, how its verdict starts, and some of the charts that it must have. */
const STUDIES = [
  ["concurrency-sweep", "SLO met", ["Throughput per GPU against tokens/s per user", "Best so far, by trial"]],
  ["connector-tax", "SLO met", ["default settings", "ttft_p90 by connector"]],
  [
    "mlperf-gb200",
    "SLO met",
    [
      "System tok/s against tok/s per user",
      "System tok/s against concurrency",
      "Tok/s per user against concurrency",
      "TTFT p95 against concurrency",
    ],
  ],
  ["profile-ablation", "SLO met", ["Trust map", "historical-calibrated: simulated against real"]],
  [
    "prefill-interference",
    "No answer",
    ["Prefill time against prompt length", "Effective TPOT during the prefill"],
  ],
  ["plan", "Unproven", ["Throughput per GPU against tokens/s per user"]],
  [
    "simulated",
    "Unproven",
    [
      "Best so far, by trial",
      "calibrated: simulated against the engine",
      "profile-only: simulated against the engine",
    ],
  ],
];

describe.skipIf(!executablePath)("report.html in Chromium", () => {
  let browser;
  let folder;
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), "slotune-report-"));
    browser = await chromium.launch({ executablePath, args: QUIET });
  });
  afterAll(async () => {
    await browser?.close();
    rmSync(folder, { recursive: true, force: true });
  });

  /** The page, and whatever it logged, threw or asked for beyond itself. */
  async function opened(path) {
    const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, offline: true });
    const url = pathToFileURL(path).href;
    const problems = [];
    page.on("console", (message) => problems.push(message.text()));
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("request", (request) => request.url() === url || problems.push(request.url()));
    await page.goto(url);
    return { page, problems };
  }

  const overflowOf = (page) => page.evaluate(() => document.documentElement.scrollWidth - window.innerWidth);
  const backgroundOf = (page) => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  /** For each chart, how many drawings of it have marks and are on view. */
  const drawingsOf = (page) =>
    page.$$eval("main figure", (figures) =>
      figures.map(
        (figure) =>
          [...figure.querySelectorAll("svg")].filter(
            (svg) => svg.checkVisibility() && svg.querySelector("path, rect, circle"),
          ).length,
      ),
    );

  test.each(STUDIES)(
    "%s shows its verdict and charts, at any width, with no error or request",
    async (study, headline, titles) => {
      const out = join(folder, study);
      await new Promise((resolve) =>
        execFile(process.execPath, [MAIN, "--config", `configs/${study}.yaml`, "--out", out], resolve),
      );
      const { summary } = JSON.parse(readFileSync(join(out, "recommendation.json"), "utf8"));
      const { page, problems } = await opened(join(out, "report.html"));

      const markdown = readFileSync(join(out, "report.md"), "utf8").replaceAll("**", "");
      const verdict = await page.textContent("#verdict");
      expect([verdict.split(":")[0], markdown.includes(`\n${verdict}\n`)]).toEqual([headline, true]);
      expect(summary.verdict.startsWith(`${headline}:`)).toBe(true);
      expect(await page.locator("main figcaption").allTextContents()).toEqual(expect.arrayContaining(titles));
      expect(await page.textContent("body")).not.toMatch(/NaN|undefined|Infinity|\[object/);
      for (const width of [1200, 360]) {
        await page.setViewportSize({ width, height: 800 });
        expect(new Set(await drawingsOf(page))).toEqual(new Set([1]));
        expect(await overflowOf(page)).toBe(0);
      }
      expect(problems).toEqual([]);
      await page.close();
    },
  );

  test("names that look like markup stay text", async () => {
    const path = join(folder, "awkward.html");
    writeFileSync(path, renderHtml(buildReport(awkwardFindings())));
    const { page, problems } = await opened(path);
    expect(await page.locator("script, img").count()).toBe(0);
    expect(await page.title()).toContain(AWKWARD_NAME);
    expect(await page.locator(".legend li").allTextContents()).toContain(AWKWARD_NAME);
    expect(problems).toEqual([]);
  });

  test("it follows a dark theme on screen, and prints on white with its tables unfolded", async () => {
    const path = join(folder, "themes.html");
    writeFileSync(path, renderHtml(buildReport(awkwardFindings())));
    const { page } = await opened(path);
    const isUnfolded = () => page.$eval("details table", (table) => table.checkVisibility());
    await page.emulateMedia({ colorScheme: "dark" });
    expect([await backgroundOf(page), await isUnfolded()]).toEqual(["rgb(18, 22, 30)", false]);
    await page.emulateMedia({ colorScheme: "dark", media: "print" });
    expect([await backgroundOf(page), await isUnfolded()]).toEqual(["rgb(255, 255, 255)", true]);
  });
});
