/** Finds a model's Hugging Face config.json on this machine, or else on the hub. */
import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { findModel } from "../catalog/models.js";
import { InputError } from "../domain/errors.js";
import { cachedFile, downloadFile } from "../io/hub.js";
import { isObject, parseJsonValues } from "../io/json.js";
import { readText } from "../io/read-text.js";

const FILE = "config.json";

/**
 * From `path` if given, else from `model` as a local folder or file, else from the Hugging Face cache. The hub is asked
 * only for what the catalog lacks too: another model, or a revision. Its failure is no error, as measurements may do without.
 */
export async function readModelConfig(
  model: string,
  path?: string,
  { revision, onFault }: { revision?: string; onFault?: (fault: string) => void } = {},
): Promise<Record<string, unknown> | undefined> {
  const isLocal = model.toLowerCase().endsWith(".json") || existsSync(join(model, FILE));
  const given = path ?? (isLocal ? model : await cachedFile(model, FILE, revision));
  if (given !== undefined) {
    const file = existsSync(given) && statSync(given).isDirectory() ? join(given, FILE) : given;
    return configIn(await readText(file), file);
  }
  if (revision === undefined && findModel(model)?.isNearName === false) return undefined;
  const { text, fault } = await downloadFile(model, FILE, revision);
  if (fault) onFault?.(fault);
  return text === undefined ? undefined : configIn(text, `the hub's ${FILE} of ${model}`);
}

function configIn(text: string, file: string): Record<string, unknown> {
  const [config, ...more] = parseJsonValues(text, file);
  if (isObject(config?.value) && more.length === 0) return config.value;
  throw new InputError(`${file} is not a model's config.json; give the one from its Hugging Face repository`);
}
