/** How many GPUs a container of the user's own asks for. */
import { isScalar, isSeq } from "yaml";
import { type Container, fieldAt, listAt, mapAt } from "../deployment/containers.js";
import { commandOf, type DeployedServer, gpuResourceOf } from "../deployment/server.js";
import { spansNodes, wordsIn } from "../deployment/server-command.js";
import { type Edit, listWords, spanOf } from "../deployment/words.js";
import { InputError } from "../domain/errors.js";
import { counted } from "../domain/phrases.js";
import { gpusOf, type Setup } from "../domain/point.js";
import type { Context } from "../domain/study-context.js";
import { readFlags } from "../engines/read-flags.js";
import { ENGINES } from "../engines/registry.js";
import type { Deployment } from "../report/analysis/deployment.js";
import { gpusPerNodeOf } from "./container.js";

/** Where the file counts or lists its GPUs. Compose's `count: all` leaves the number to the flags. */
function placesOf(container: Container): (string | number)[][] {
  const { fields } = container;
  const resource = gpuResourceOf(container) ?? "";
  const requests = [["gpus"], ["deploy", "resources", "reservations", "devices"]].flatMap((at) =>
    listAt(fields, at).flatMap((device, i) =>
      at.length === 1 || /gpu|nvidia/.test(JSON.stringify(device)) ? [[...at, i]] : [],
    ),
  );
  return [
    ...["limits", "requests"].map((key) => ["resources", key, resource]),
    ...requests.flatMap((at) => [
      [...at, "count"],
      [...at, "device_ids"],
    ]),
  ].filter((at) => fieldAt(fields, at) !== undefined);
}

/** The next change, or undefined when the count is right. */
export function gpuEdit({ container }: DeployedServer, gpus: number, file: string): Edit | undefined {
  for (const at of placesOf(container)) {
    const node = container.nodeAt(at);
    if (isSeq(node) && node.items.length > gpus)
      return listWords(node, file, (item) => item)
        .at(-1)
        ?.remove();
    if (isSeq(node) && node.items.length < gpus) {
      throw new InputError(
        `${container.place}: device_ids names ${counted(node.items.length, "GPU")}, and the recommendation takes ${gpus}; add the ones to use`,
      );
    }
    if (!isScalar(node) || /^(?:all|-1)$/.test(`${node.value}`) || Number(node.value) === gpus) continue;
    const span = spanOf(node, file);
    const quote = /^["']?/.exec(file.slice(span.start))?.[0];
    return { ...span, text: `${quote}${gpus}${quote}` };
  }
  return undefined;
}

export function refuseSeveralNodes(server: DeployedServer, { setup }: Deployment, context: Context): void {
  const { place } = server.container;
  const spans = spansNodes(commandOf(server));
  if (spans || gpusOf(setup) > gpusPerNodeOf(setup, context)) {
    const subject = spans
      ? `the server at ${place} spans several nodes`
      : `${gpusOf(setup)} GPUs take several nodes`;
    throw new InputError(
      `${subject}, and a patch changes one container; export a new file with --format kubernetes`,
    );
  }
}

/** What else may have to follow a new count. */
export function gpuNotes(server: DeployedServer, setup: Setup): string[] {
  const { container, kind } = server;
  const [before, gpus] = [
    gpusOf(readFlags(ENGINES[kind].flags, wordsIn(commandOf(server).flags))),
    gpusOf(setup),
  ];
  if (before === gpus) return [];
  const { fields, env, pod, owner } = container;
  const narrowing = Object.keys(env).find((name) => /_VISIBLE_DEVICES$/.test(name) && env[name] !== "all");
  const hasShm =
    fields.ipc ??
    fields.shm_size ??
    mapAt(pod, ["spec"]).hostIPC ??
    JSON.stringify(fields).includes("/dev/shm");
  const replicas = fieldAt(owner, ["spec", "replicas"]) ?? fieldAt(fields, ["deploy", "replicas"]);
  return [
    `A replica now takes ${counted(gpus, "GPU")}, where it took ${before}.`,
    placesOf(container).length === 0 &&
      "The file states no count of GPUs, so see that the container gets that many.",
    narrowing !== undefined && `${narrowing} is ${env[narrowing]}: see that it names ${gpus}.`,
    gpus > 1 &&
      !hasShm &&
      "Several GPUs need more shared memory than a container's 64 MB: give it a /dev/shm.",
    gpus < before &&
      `It may serve less than before, and replicas is still ${replicas ?? 1}: --demand says how many are needed.`,
  ].filter((note) => note !== false);
}
