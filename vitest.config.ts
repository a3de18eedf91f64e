import { defineConfig } from "vitest/config";

export default defineConfig({
  // Many tests start real processes, and CI machines are small: the limits only catch hangs.
  test: {
    include: ["test/**/*.test.ts"],
    testTimeout: 300_000,
    hookTimeout: 120_000,
    // One more than a small machine has cores, as many tests wait for a server.
    maxWorkers: 3,
    // Made-up model names must not be looked up on the hub.
    env: { HF_HUB_OFFLINE: "1" },
  },
});
