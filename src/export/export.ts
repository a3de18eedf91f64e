/** The recommendation as a file to deploy with, or as a change to the user's own. */

import { baselineCommand } from "../deployment/baseline.js";
import { bytesOf, readManifest } from "../deployment/manifest.js";
import type { ServerCommand } from "../deployment/server-command.js";
import { InputError, messageOf } from "../domain/errors.js";
import { counted } from "../domain/phrases.js";
import { fill } from "../engines/placeholders.js";
import { deploymentOf } from "../report/analysis/deployment.js";
import type { Findings } from "../report/analysis/findings.js";
import { sizingOf } from "../report/analysis/fleet.js";
import { subjectOf } from "../report/analysis/points.js";
import { verdictOf } from "../report/analysis/verdict.js";
import { harmless } from "../report/render/text-table.js";
import { alertsFile } from "./alerts.js";
import { type AutoscalerOptions, autoscalerFile, type Replay } from "./autoscaler.js";
import { composeFile } from "./compose.js";
import type { ExportedFile } from "./exported-file.js";
import { withBaseline } from "./judged-flags.js";
import { kubernetesFile } from "./kubernetes.js";
import { patchedFile } from "./patch.js";
import { vllmConfigFile } from "./vllm-config.js";

/** Those that start the recommended server. `alerts` and `autoscaler` watch it. */
export const EXPORT_FORMATS = ["command", "vllm-config", "compose", "kubernetes"] as const;
type ExportFormat = (typeof EXPORT_FORMATS)[number];

export interface ExportOptions extends AutoscalerOptions {
  readonly format?: string;
  readonly force?: boolean;
  /** The file to change, and its container or service. */
  readonly patch?: string;
  readonly container?: string;
  readonly prometheus?: string;
  readonly tenant?: string;
  readonly image?: string;
}

export interface Exported {
  readonly format: string;
  /** A new file's text ends in a newline. */
  readonly text: string;
  /** A patched file in its own encoding, which is what to write. */
  readonly bytes?: Uint8Array;
  /** What the user should know without reading the text. */
  readonly notes: readonly string[];
  /** What an autoscaler would have done with production's demand. */
  readonly replay?: Replay;
}

const ONLY_AN_EXAMPLE = "it is the bundled example, which says nothing about your server";

/** The formats on which each option has an effect. */
const USED_BY = {
  name: ["compose", "kubernetes", "autoscaler"],
  image: ["compose", "kubernetes"],
  namespace: ["kubernetes", "autoscaler"],
  prometheus: ["autoscaler"],
  tenant: ["autoscaler"],
  window: ["autoscaler"],
  until: ["autoscaler"],
  container: ["patch"],
} as const;

export async function exportRun(findings: Findings, options: ExportOptions): Promise<Exported> {
  const { patch, format = patch === undefined ? "command" : "patch" } = options;
  if (patch !== undefined && options.format !== undefined)
    throw new InputError(
      "both --patch and --format are given, and a patched file keeps its format; keep one",
    );
  for (const [option, formats] of Object.entries<readonly string[]>(USED_BY)) {
    if (options[option as keyof typeof USED_BY] === undefined || formats.includes(format)) continue;
    const use = option === "container" ? "--patch" : `--format ${formats.join(" or ")}`;
    throw new InputError(`--${option} has an effect only with ${use}; remove it`);
  }
  if (patch !== undefined) return { format, ...(await patched(findings, patch, options)) };
  if (format === "alerts" || format === "autoscaler")
    return { format, ...(await watcher(findings, format, options)) };

  const notes: string[] = [];
  const given = findings.study.baseline;
  const baseline = await (typeof given === "string" ? baselineCommand(given.trim()) : undefined)?.catch(
    (error) => {
      notes.push(`The baseline's other flags are left out: ${messageOf(error)}.`);
      return undefined;
    },
  );
  const text = exportDeployment(findings, format as ExportFormat, { ...options, baseline });
  if (format === "command" && !text.startsWith("#"))
    notes.push(...recommendation(findings, baseline).deployment.caveats);
  return { format, text, notes };
}

/** These need no launch command, so a server that was measured at its URL has them too. */
async function watcher(findings: Findings, format: "alerts" | "autoscaler", options: ExportOptions) {
  const forced = overridden(findings.example ? [ONLY_AN_EXAMPLE] : [], options);
  const textOf = ({ notes, body }: ExportedFile) => comments([...forced, ...notes]) + body;
  if (format === "alerts") return { text: textOf(alertsFile(findings)), notes: [] };
  const { file, replay, aside } = await autoscalerFile(findings, options);
  return { text: textOf(file), notes: aside.map(harmless), replay };
}

async function patched(findings: Findings, path: string, options: ExportOptions) {
  const { deployment, objections } = recommendation(findings);
  const { manifest, notes, ...patch } = patchedFile(
    await readManifest(path),
    options.container,
    deployment,
    findings,
  );
  const forced = overridden([...objections, ...patch.objections], options);
  const replicas = sizingOf(findings)?.recommended?.replicas;
  const fleet = replicas
    ? [`The demand needs ${counted(replicas, "replica")}; the patch leaves their number alone.`]
    : [];
  const { gpu } = deployment.setup;
  const hardware = gpu === undefined ? [] : [`The result is for this GPU: ${gpu}.`];
  return {
    text: manifest.stored,
    bytes: bytesOf(manifest),
    notes: [...forced, ...notes, ...hardware, ...deployment.caveats, ...fleet].map(harmless),
  };
}

function recommendation(findings: Findings, baseline?: ServerCommand) {
  const subject = subjectOf(findings);
  if (subject === undefined)
    throw new InputError(`this run has no configuration to export: ${verdictOf(findings).verdict}`);
  const deployment = deploymentOf(subject.point, findings);
  if ("unknown" in deployment) {
    throw new InputError(
      `the launch command of ${subject.cell} is unknown, so there is nothing to export: ${deployment.unknown}`,
    );
  }
  const objections = [
    findings.example && ONLY_AN_EXAMPLE,
    findings.answer.status === "unproven" && `${subject.cell} is not proven to meet the SLO`,
    findings.answer.status === "not-met" &&
      `nothing met the SLO, and ${subject.cell} is only the nearest miss`,
    deployment.setup.model === undefined && "the data does not name the model",
  ].filter((objection) => objection !== false);
  return { deployment: baseline ? withBaseline(deployment, findings, baseline) : deployment, objections };
}

/** What `force` overrode, as sentences. */
function overridden(objections: readonly string[], { force }: ExportOptions): string[] {
  if (objections.length > 0 && !force) {
    throw new InputError(
      `this run is not fit to deploy: ${objections.join("; ")}. Add --force to export it anyway`,
    );
  }
  return objections.map((objection) => `Exported with --force: ${objection}.`);
}

const comments = (lines: readonly string[]) => lines.map((line) => `# ${harmless(line)}\n`).join("");

export function exportDeployment(
  findings: Findings,
  format: ExportFormat,
  options: ExportOptions & { readonly baseline?: ServerCommand },
): string {
  const { deployment, objections } = recommendation(findings, options.baseline);
  const forced = overridden(objections, options);
  // A sound command is one bare line, so that a script can add to it.
  if (format === "command")
    return `${comments(forced.length > 0 ? [...forced, ...deployment.caveats] : [])}${deployment.line}\n`;

  const tried = findings.study.launcher?.image;
  const image = options.image ?? (tried && fill(tried, (knob) => `${deployment.setup[knob]}`));
  const container = { ...options, image, context: findings.context };
  const write: Record<typeof format, () => ExportedFile> = {
    "vllm-config": () => vllmConfigFile(deployment),
    compose: () => composeFile(deployment, container),
    kubernetes: () => kubernetesFile(deployment, container, sizingOf(findings)?.recommended?.replicas ?? 1),
  };
  const { notes, body } = write[format]();
  const { headline, verdict } = verdictOf(findings);
  return comments([`${headline}: ${verdict}`, ...forced, ...deployment.caveats, ...notes]) + body;
}
