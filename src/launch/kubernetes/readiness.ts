/**
 * Whether a trial's pod may become ready. Kueue evicts a Job whose pod does not, by default after 30 minutes. But a Service
 * that selects a ready trial would send it users' requests, and its server listens only on loopback.
 */
import type { LauncherConfig } from "../../domain/study-schema.js";
import type { Kubectl } from "./kubectl.js";

const QUEUE_LABEL = /^kueue\.x-k8s\.io\//;

interface Service {
  readonly metadata: { readonly name: string };
  readonly spec: { readonly selector?: Readonly<Record<string, string>> };
}

/** Why it may not, as a clause. A trial has none of the template's labels, so only `launcher.labels` can put it in a Service. */
export async function whyNeverReady(
  kubectl: Kubectl,
  { labels = {} }: LauncherConfig,
): Promise<string | undefined> {
  if (Object.keys(labels).every((label) => QUEUE_LABEL.test(label))) return undefined;
  const services = await kubectl.list<Service>(["services"]);
  if (!Array.isArray(services))
    return `a Service may select launcher.labels, and Services cannot be listed (${services.message})`;
  const selecting = services.find(({ spec }) => {
    const wanted = Object.entries(spec.selector ?? {});
    return wanted.length > 0 && wanted.every(([label, value]) => labels[label] === value);
  });
  return selecting && `the Service ${selecting.metadata.name} selects launcher.labels`;
}
