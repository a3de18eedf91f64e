/** The Hugging Face hub and its cache on this machine, found by the variables of huggingface_hub, in its order of precedence. */
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { codeOf, messageOf } from "../domain/errors.js";
import { redact } from "./secrets.js";

const TIMEOUT_MS = 5000;
const REPOSITORY = /^\w[\w.-]*(?:\/\w[\w.-]*)?$/;
const QUOTED_CHARACTERS = 200;

const isOn = (variable = "") => /^(1|on|yes|true)$/i.test(variable);
const expanded = (path: string) => path.replace(/^~(?=$|[/\\])/, homedir());
const textOf = (path: string) =>
  readFile(path, "utf8").then(
    (text) => text.trim(),
    () => "",
  );

function home(): string {
  const { HF_HOME, XDG_CACHE_HOME } = process.env;
  return HF_HOME || join(XDG_CACHE_HOME || "~/.cache", "huggingface");
}

/** A revision is a branch, a tag or a commit. With none, `main` is taken, or any if the cache does not know `main`. */
export async function cachedFile(
  repository: string,
  name: string,
  revision?: string,
): Promise<string | undefined> {
  if (!REPOSITORY.test(repository)) return undefined;
  const { HF_HUB_CACHE, HUGGINGFACE_HUB_CACHE } = process.env;
  const cache = expanded(HF_HUB_CACHE || HUGGINGFACE_HUB_CACHE || join(home(), "hub"));
  const folder = join(cache, `models--${repository.replace("/", "--")}`);
  const commit = (await textOf(join(folder, "refs", revision ?? "main"))) || revision || "";
  const snapshots = await readdir(join(folder, "snapshots")).catch(() => []);
  return snapshots
    .filter((snapshot) => snapshot.startsWith(commit))
    .map((snapshot) => join(folder, "snapshots", snapshot, name))
    .find(existsSync);
}

/** The token, and where it is from. `hf auth login` writes the file. */
async function findToken(): Promise<{ token: string; source: string }> {
  const { HF_TOKEN_PATH, HF_HUB_DISABLE_IMPLICIT_TOKEN } = process.env;
  if (isOn(HF_HUB_DISABLE_IMPLICIT_TOKEN)) return { token: "", source: "" };
  const variable = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"].find((name) => process.env[name]?.trim());
  if (variable) return { token: process.env[variable]?.trim() ?? "", source: variable };
  const source = expanded(HF_TOKEN_PATH || join(home(), "token"));
  return { token: await textOf(source), source };
}

/** The file's text, or a clause that says why there is none. Neither when offline, or when `repository` names none. */
export async function downloadFile(
  repository: string,
  name: string,
  revision = "main",
): Promise<{ text?: string; fault?: string }> {
  const { HF_HUB_OFFLINE, HF_ENDPOINT } = process.env;
  if (!REPOSITORY.test(repository) || !repository.includes("/")) return {};
  if (isOn(HF_HUB_OFFLINE))
    return revision === "main"
      ? {}
      : { fault: `revision ${revision} is not in the cache, and HF_HUB_OFFLINE is set` };
  const hub = HF_ENDPOINT?.replace(/\/+$/, "") || "https://huggingface.co";
  if (!/^https?:\/\/[^@?#]+$/i.test(hub) || !URL.canParse(hub))
    return {
      fault:
        "HF_ENDPOINT is no plain HTTP address; give one without credentials, and put the token in HF_TOKEN",
    };
  const { token, source } = await findToken();
  if (/[^!-~]/.test(token)) return { fault: `${source} holds more than a token; leave only the token in it` };
  const quoted = (text: string) => redact(text, [token]).slice(0, QUOTED_CHARACTERS);
  try {
    // The hub redirects to its storage. fetch drops the token when a redirect leaves the hub's origin.
    const response = await fetch(`${hub}/${repository}/resolve/${encodeURIComponent(revision)}/${name}`, {
      headers: token ? { authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const { ok, status, headers } = response;
    const text = await response.text();
    if (ok && !/^\s*</.test(text)) return { text };
    if (ok) return { fault: `${hub} answered with a web page; check HF_ENDPOINT, and any proxy's login` };
    const detail = headers.get("x-error-message");
    const remedy = remedyFor(status, headers.get("x-error-code"), token && source, revision);
    return { fault: `${hub} answered HTTP ${status}${detail ? ` (${quoted(detail)})` : ""}; ${remedy}` };
  } catch (error) {
    const cause = (error instanceof Error && error.cause) || error;
    return {
      fault: `${hub} cannot be reached (${quoted(codeOf(cause) ?? messageOf(cause))}); set HF_ENDPOINT to a mirror, or HF_HUB_OFFLINE=1`,
    };
  }
}

function remedyFor(status: number, code: string | null, tokenSource: string, revision: string): string {
  const logIn = tokenSource
    ? `check that the token in ${tokenSource} may read it`
    : "run hf auth login, or set HF_TOKEN";
  if (code === "GatedRepo") return `the model is gated, so accept its licence, and ${logIn}`;
  if (code === "RevisionNotFound") return `check the revision ${revision}`;
  if (code === "EntryNotFound") return "the repository has no such file";
  // To a visitor, the hub gives a private model and a missing one the same answer.
  if ([401, 403, 404].includes(status)) return `check the model's name; if it is private, ${logIn}`;
  return "try again later";
}
