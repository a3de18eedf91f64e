/** Prometheus's HTTP API. The token comes from the environment, and goes nowhere but into a request's header. */
import { groups } from "d3-array";
import { z } from "zod";
import { codeOf, InputError, messageOf } from "../../domain/errors.js";
import { redact } from "../../io/secrets.js";
import type { Labels } from "./promql.js";

export const TOKEN_VARIABLE = "PROMETHEUS_TOKEN";
/** With it, the token is a password. */
const USER_VARIABLE = "PROMETHEUS_USER";
/** Prometheus refuses a range of more steps. */
const MOST_STEPS = 11_000;
/** Longer than the 2 minutes after which Prometheus gives up, and says why. */
const TIMEOUT_MS = 150_000;
const QUOTED_CHARACTERS = 300;

const pointSchema = z.tuple([z.number(), z.string().transform(Number)]);
const replySchema = z.discriminatedUnion("status", [
  z.object({ status: z.literal("error"), error: z.string() }),
  z.object({
    status: z.literal("success"),
    warnings: z.array(z.string()).default([]),
    /** VictoriaMetrics sets this, in place of a warning, when a storage node did not answer. */
    isPartial: z.boolean().optional(),
    data: z.object({
      result: z.array(
        z.object({
          metric: z.record(z.string(), z.string()),
          value: pointSchema.optional(),
          values: z.array(pointSchema).default([]),
        }),
      ),
    }),
  }),
]);

export interface Sample {
  readonly labels: Labels;
  readonly value: number;
}

export interface Series {
  readonly labels: Labels;
  readonly points: readonly (readonly [time: number, value: number])[];
}

/** Times are in seconds since 1970. */
export class Prometheus {
  /** What it said beside its answers, such as that a store behind it was down. */
  readonly warnings = new Set<string>();
  private readonly token = process.env[TOKEN_VARIABLE]?.trim() ?? "";
  private readonly credentials: readonly [scheme: string, secret: string];
  readonly hasToken = this.token !== "";
  /** The URL without the path of the API. */
  readonly address: string;
  private readonly api: string;

  constructor(
    readonly url: string,
    private readonly signal?: AbortSignal,
    /** Mimir and Cortex need it. */
    private readonly tenant?: string,
  ) {
    if (/[@?#]/.test(url)) {
      throw new InputError(
        `the Prometheus URL holds credentials or a query, which would be stored; put the token in ${TOKEN_VARIABLE}`,
      );
    }
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url))
      throw new InputError(`${url} is not an HTTP address; give one such as http://prometheus:9090`);
    if (/[^ -~]/.test(this.token))
      throw new InputError(
        `${TOKEN_VARIABLE} holds a line break or another odd character; give the token alone`,
      );
    const user = process.env[USER_VARIABLE];
    this.credentials = user
      ? ["Basic", Buffer.from(`${user}:${this.token}`).toString("base64")]
      : ["Bearer", this.token];
    this.address = url.replace(/(?:\/api\/v1)?\/*$/, "");
    this.api = `${this.address}/api/v1`;
  }

  /** By its own clock, which stamped the samples. */
  async now(): Promise<number> {
    const [series] = await this.ask("query", { query: "vector(time())" });
    return series?.value?.[1] ?? Date.now() / 1000;
  }

  async at(time: number, query: string): Promise<Sample[]> {
    const result = await this.ask("query", { query, time });
    return result.flatMap(({ metric, value }) =>
      value && Number.isFinite(value[1]) ? [{ labels: metric, value: value[1] }] : [],
    );
  }

  /** Each series with its values at every step back from `end`, oldest first. */
  async over(start: number, end: number, step: number, query: string): Promise<Series[]> {
    const parts = [];
    for (let last = end; last >= start; last -= MOST_STEPS * step) {
      const steps = Math.min(MOST_STEPS - 1, Math.floor((last - start) / step));
      parts.unshift(await this.ask("query_range", { query, start: last - steps * step, end: last, step }));
    }
    return groups(parts.flat(), ({ metric }) => JSON.stringify(metric)).map(([, pieces]) => ({
      labels: pieces[0]?.metric ?? {},
      points: pieces.flatMap(({ values }) => values).filter(([, value]) => Number.isFinite(value)),
    }));
  }

  private async ask(path: string, parameters: Record<string, string | number>) {
    const { status, text } = await this.get(path, parameters);
    if (status >= 400 && /no org id/i.test(text))
      throw new InputError(`${this.url} keeps the metrics of several tenants; name yours with --tenant`);
    if (status === 401 || status === 403) {
      const remedy = this.token
        ? `check the token in ${TOKEN_VARIABLE}, and that it may run queries`
        : `put a token in ${TOKEN_VARIABLE}, or a user in ${USER_VARIABLE} and its password there`;
      throw new InputError(`Prometheus at ${this.url} refused the request (HTTP ${status}); ${remedy}`);
    }
    const reply = replySchema.safeParse(parsed(text)).data;
    if (!reply && (status >= 500 || status === 429))
      throw new Error(`Prometheus at ${this.url} is not answering (HTTP ${status}); try again later`);
    if (!reply) {
      throw new InputError(
        `${this.api}/${path} did not answer as Prometheus does (HTTP ${status}); ` +
          "give the address of Prometheus itself, not of a dashboard, a login page or the model's server",
      );
    }
    if (reply.status === "error") {
      throw new Error(
        `Prometheus at ${this.url} could not run a query (${this.quoted(reply.error)}); ` +
          "ask for less, with a shorter --window or with --label",
      );
    }
    for (const warning of reply.warnings) this.warnings.add(this.quoted(warning));
    if (reply.isPartial) this.warnings.add("a storage node did not answer");
    return reply.data.result;
  }

  private async get(path: string, parameters: Record<string, string | number>) {
    const query = new URLSearchParams(Object.entries(parameters).map(([key, value]) => [key, `${value}`]));
    try {
      const response = await fetch(`${this.api}/${path}?${query}`, {
        headers: {
          ...(this.token && { authorization: this.credentials.join(" ") }),
          ...(this.tenant && { "x-scope-orgid": this.tenant }),
        },
        // A redirect would be to a login page, or take the token elsewhere.
        redirect: "manual",
        signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(this.signal ? [this.signal] : [])]),
      });
      return { status: response.status, text: await response.text() };
    } catch (error) {
      this.signal?.throwIfAborted();
      const cause = (error instanceof Error && error.cause) || error;
      throw new Error(
        `cannot reach Prometheus at ${this.url} (${this.quoted(codeOf(cause) ?? messageOf(cause))}); ` +
          "check the address, and that it can be reached from here",
      );
    }
  }

  private quoted(text: string): string {
    return redact(text, [this.token, this.credentials[1]]).slice(0, QUOTED_CHARACTERS);
  }
}

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
