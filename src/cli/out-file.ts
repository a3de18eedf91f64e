/** What `--out` may replace: a file of the kind that it writes, and none that belongs to a run. */
import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { attempt } from "es-toolkit";
import { decodeManifest, type Manifest } from "../deployment/manifest.js";
import { engineOfConfig } from "../deployment/products/engine-config.js";
import { isUnit } from "../deployment/server.js";
import { mentionsProgram } from "../deployment/server-command.js";
import { documentsIn, mapAt } from "../deployment/yaml-field.js";
import { InputError } from "../domain/errors.js";
import { MAX_FILE_BYTES } from "../io/read-text.js";
import { JOURNAL } from "../store/directory.js";

/** The names in a run directory that the run writes itself. An export may be kept beside them. */
const RUNS_OWN =
  /^(?:report\.(?:md|html)|[^/]*\.(?:json|jsonl|csv)|lock|(?:artifacts|inputs|trials|servers)\/.*)$/;

/** A YAML file's kind, by the first of these keys that it has. */
const YAML_KINDS: Readonly<Record<string, string>> = {
  apiVersion: "a Kubernetes manifest",
  services: "a Compose file",
  groups: "a file of Prometheus rules",
  slo: "a study file",
  servingEngineSpec: "the values of production-stack",
  modelArtifacts: "the values of llm-d",
  applications: "a Ray Serve config",
};

export function refuseReplacing(path: string, contents: string | Uint8Array): void {
  const stats = attempt(() => statSync(path))[1];
  if (!stats?.isFile()) return;
  const real = realpathSync(path);
  for (let folder = dirname(real); folder !== dirname(folder); folder = dirname(folder)) {
    if (existsSync(join(folder, JOURNAL)) && RUNS_OWN.test(relative(folder, real)))
      throw new InputError(
        `--out is ${path}, which belongs to the run ${basename(folder)}; name another file`,
      );
  }
  if (stats.size === 0) return;
  const kindOfBytes = (bytes: Buffer) => kindOf(decodeManifest(bytes, path));
  const old = stats.size > MAX_FILE_BYTES ? "a very large file" : kindOfBytes(readFileSync(path));
  const kind = kindOfBytes(Buffer.from(contents));
  if (old !== kind)
    throw new InputError(
      `--out is ${path}, which is ${old}, and this writes ${kind}; name another file, or remove that one`,
    );
}

function kindOf(file: Manifest): string {
  const { text } = file;
  if (text.includes("\0")) return "a binary file";
  if (/^\s*<(?:!doctype|html)/i.test(text)) return "an HTML page";
  if (text.startsWith("#!")) return "a script";
  if (isUnit(file)) return "a systemd unit";
  const lines = text.split("\n").filter((line) => !/^\s*(?:#|$)/.test(line));
  if (lines.length === 1 && mentionsProgram(text) && !/^[{[]|^[\w-]+: /.test(lines[0] ?? ""))
    return "a command";
  const roots = attempt(() => documentsIn(file))[1] ?? [];
  const fields = Object.assign({}, ...roots.map(({ value }) => mapAt(value, [])));
  const isJson = /^\s*[{[]/.test(text);
  if (fields.kind === "ScaledObject" && roots.length === 1) return "a KEDA ScaledObject";
  const key = Object.keys(YAML_KINDS).find((one) => one in fields && !(isJson && one === "slo"));
  if (key) return `${YAML_KINDS[key]}`;
  if (isJson) return "a JSON file";
  if (engineOfConfig(fields) || `${Object.keys(fields)}` === "model") return "an engine's config file";
  if (/^# /.test(text) && /^(?:## |\|.*\|$)/m.test(text)) return "a Markdown page";
  if (
    /^["']?[\w.-]+["']?:(?:\s|$)/.test(lines[0] ?? "") &&
    Object.keys(fields).length > 0 &&
    /\.ya?ml$/i.test(file.path)
  )
    return "a YAML file";
  if (/^[^\s,]+(?:,[^,]*)+$/.test(lines[0] ?? "")) return "a table";
  return /\.(?:ba)?sh$/.test(file.path) && lines.length > 1 ? "a script" : "plain text";
}
