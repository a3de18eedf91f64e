/** Asks a server what it is, without running the model. */

import { findKey } from "es-toolkit";
import { z } from "zod";
import { codeOf, InputError, messageOf } from "../domain/errors.js";
import type { TrialConfig } from "../domain/study-schema.js";
import { ENGINES, type EngineName, engineFor } from "../engines/registry.js";
import { jsonOf } from "../io/json.js";
import { Client, refusesKey } from "./client.js";
import { type Listing, nameToSend } from "./served-model.js";
import { kvCapacityIn } from "./server-metrics.js";

export interface ServerInfo extends Listing {
  /** Absent where the server does not say which it is. */
  readonly engine?: EngineName;
  readonly version?: string;
  readonly maxModelLen?: number;
  readonly kvCapacityTokens?: number;
  /** The most requests that it runs at once. */
  readonly maxBatch?: number;
}

const count = z.number().positive().optional().catch(undefined);
const text = z.string().optional().catch(undefined);

const modelsSchema = z
  .object({ data: z.array(z.object({ id: z.string(), owned_by: text, root: text, max_model_len: count })) })
  .catch({ data: [] });

/** The fields that are read from any engine's `infoPages`. */
const detailsSchema = z
  .object({
    version: text,
    max_total_num_tokens: count,
    max_running_requests: count,
    total_slots: count,
    build_info: text,
    default_generation_settings: z.object({ n_ctx: count }).optional().catch(undefined),
  })
  .partial()
  .catch({});

/** Nothing answers at a URL, or not yet. To a trial this is a crash. */
export class NoAnswer extends InputError {
  constructor(readonly symptom: string) {
    super(`${symptom}; check the URL, and that the server has finished starting`);
  }
}

/** Throws an InputError when nothing answers or the key is refused. */
export async function probeServer(url: string, trial: TrialConfig | undefined, signal: AbortSignal) {
  return describeServer(new Client(url, trial), signal);
}

/** `maxModelLen` is that of `model`, where the server has several. */
export async function describeServer(
  client: Client,
  signal: AbortSignal,
  model?: string,
): Promise<ServerInfo> {
  const listing = await client.fetch("v1/models", signal).catch((error: unknown) => {
    signal.throwIfAborted();
    if (/CERT|SIGNATURE/.test(codeOf(error) ?? "")) {
      throw new InputError(
        `the certificate of ${client.address} is not trusted (${codeOf(error)}); use the name that it was issued for, ` +
          "and name a private authority's certificate in NODE_EXTRA_CA_CERTS",
      );
    }
    throw new NoAnswer(
      `nothing answers at ${client.address} (${codeOf(error) ?? client.quote(messageOf(error))})`,
    );
  });
  if (refusesKey(listing.status)) throw client.keyRefusal();
  if (listing.status >= 502) throw new NoAnswer(`${client.address} is not ready (HTTP ${listing.status})`);

  const { data } = modelsSchema.parse(jsonOf(listing.text));
  const entry = data.find(({ id }) => id === model) ?? data[0];
  const engine = findKey(ENGINES, ({ server }) => server.owner === entry?.owned_by);
  let page: string | undefined;
  for (const path of engineFor(engine).server.infoPages) page ??= await client.getIfThere(path, signal);
  const metrics = await client.getIfThere("metrics", signal);
  signal.throwIfAborted();
  const details = detailsSchema.parse(jsonOf(page));
  return {
    models: data.map(({ id }) => id),
    roots: Object.fromEntries(data.flatMap(({ id, root }) => (root ? [[id, root]] : []))),
    engine,
    version: details.version ?? details.build_info,
    maxModelLen: entry?.max_model_len ?? details.default_generation_settings?.n_ctx,
    kvCapacityTokens: details.max_total_num_tokens ?? kvCapacityIn(metrics ?? ""),
    maxBatch: details.max_running_requests ?? details.total_slots,
  };
}

/** The name to send for a study's model, or for the server's only one. */
export async function modelToLoad(
  { url, model, trial }: { url: string; model?: string; trial?: TrialConfig },
  signal: AbortSignal,
): Promise<string> {
  return nameToSend(await probeServer(url, trial, signal), model);
}
