import { expect, it } from "vitest";
import { findGpu } from "../../src/catalog/gpus.js";
import { sideOf } from "../../src/catalog/layout.js";
import { likelyCacheBytes } from "../../src/catalog/memory.js";
import { modelOf } from "../../src/catalog/models.js";

const GIB = 2 ** 30;
const H100 = findGpu("H100");
const QWEN = { model: "Qwen/Qwen3-32B", tp: 1 };
// These batches have under 1 GiB of activations, so the extensible cache keeps its least margin, 1 GiB.
const cacheOf = (cell) =>
  likelyCacheBytes({ ...QWEN, ...cell }, modelOf(QWEN, {}), H100, { tokenBudget: 2048, maxSeqs: 256 });
const shareOf = (cell) => 0.9 + (cacheOf(cell) - cacheOf({ gpu_memory_utilization: 0.9 })) / H100.memoryBytes;
const ALL = 1 - GIB / H100.memoryBytes;

it.each([
  [{ engine_version: "0.10.2" }, 0.9],
  [{ engine_version: "0.25.1" }, 0.92],
  [{ engine_version: "0.35.0" }, ALL],
  [{}, ALL],
  [{ gpu_memory_utilization: 1 }, ALL],
  [{ kv_connector: "offloading" }, ALL],
  [{ kv_connector: "nixl_both" }, 0.92],
  [sideOf({ prefill_workers: 1, tp: 1 }, "decode"), 0.92],
  [{ enable_extensible_kv_cache: false }, 0.92],
])("sizes the cache of %j as that release does", (cell, share) => {
  expect(shareOf(cell)).toBeCloseTo(share, 6);
});
