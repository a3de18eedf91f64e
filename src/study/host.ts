/** What the default space may count on where a study's servers run. */
import { totalmem } from "node:os";
import type { Study } from "../domain/study-schema.js";
import { engineFor, engineNameOf } from "../engines/registry.js";

/** The study with this host's memory and packages, where it launches here and leaves them out. A cluster's are not known. */
export async function withHostAtHand(study: Study): Promise<Study> {
  const { engine, launcher, space, host } = study;
  if (!engine || !engineNameOf(engine.kind) || space || (launcher?.kind ?? "local") !== "local") return study;
  const { hostTiers = {}, pairs } = engineFor(engine.kind);
  const useful = [...Object.values(hostTiers).flat(), ...(pairs?.modules ?? [])];
  if (useful.length === 0) return study;
  const { installedModules } = await import("../launch/runner/installed.js");
  const bytes = Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
  return {
    ...study,
    host: {
      memory_gb: host?.memory_gb ?? Math.ceil(bytes / 2 ** 30),
      packages: host?.packages ?? (await installedModules(engine, useful)),
    },
  };
}
