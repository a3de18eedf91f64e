/**
 * The tuner's end of one `kubectl exec`, which keeps a mailbox and its twin in the pod alike. No request of a trial
 * passes through it. It may break at any moment: the pod works on, and the next link takes up where this one ended.
 */
import { spawn } from "node:child_process";
import { appendFileSync, existsSync, mkdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { attempt, noop, range } from "es-toolkit";
import { replaceFile } from "../../io/write-files.js";
import type { Mailbox } from "../runner/mailbox.js";
import type { FromPod, ToPod } from "./agent.js";
import { archivedRunner } from "./archive.js";
import { agentCommand } from "./job-spec.js";
import { type Kubectl, lastWords } from "./kubectl.js";

const BEAT_MS = 10_000;
/** The pod says something every 10 s, so a longer silence is a connection that has died unnoticed. */
const SILENCE_MS = 60_000;

export class Link {
  /** Set once it has ended, to what kubectl said. */
  ending: string | undefined;
  /** The pod has answered. */
  hasAnswered = false;
  /** What could not be written on this host. */
  fault: unknown;
  private needsCode = false;
  private readonly child;
  private readonly held = new Set<string>();
  /** How much of each log has come, kept on disk for a resumed run. */
  private readonly received: Record<string, number>;
  private readonly receivedPath: string;

  constructor(
    private readonly mailbox: Mailbox,
    kubectl: Kubectl,
    pod: string,
    container: string,
  ) {
    this.receivedPath = join(mailbox.path, "received.json");
    this.received = attempt(() => JSON.parse(readFileSync(this.receivedPath, "utf8")))[1] ?? {};
    const args = [
      "exec",
      "--stdin",
      pod,
      `--container=${container}`,
      "--",
      ...agentCommand("link", mailbox.name),
    ];
    this.child = spawn("kubectl", [...kubectl.target, ...args]);
    const { stdin, stdout, stderr } = this.child;
    const watchdog = setTimeout(() => this.close(), SILENCE_MS);
    const beat = setInterval(() => stdin.write("\n"), BEAT_MS);
    let said = "";
    stdin.on("error", noop);
    stderr.on("data", (text) => (said += text));
    stdout.on("data", () => watchdog.refresh());
    createInterface({ input: stdout }).on("line", (line) => {
      // The last line of a broken link may be cut short.
      const [, message] = attempt((): FromPod => JSON.parse(line));
      if (message && this.ending === undefined) this.fault ??= attempt(() => this.receive(message))[0];
    });
    this.child.on("error", noop).on("close", () => {
      clearTimeout(watchdog);
      clearInterval(beat);
      this.ending ??= lastWords(said) || "the connection was closed";
    });
  }

  /** Sends what the pod lacks. Its runner starts when its code is there, so that goes last, and only if it `mayStart`. */
  push(mayStart: boolean): void {
    if (!this.hasAnswered) return;
    this.put("job.json");
    for (const number of range(1, this.mailbox.asked() + 1)) this.put(`request-${number}.json`);
    if (this.mailbox.invitation()) this.put("invitation.json");
    if (!this.needsCode || !mayStart) return;
    this.needsCode = false;
    this.send({ code: archivedRunner() });
  }

  close(): void {
    this.ending ??= "the pod was silent";
    this.child.kill();
  }

  private put(name: string): void {
    const path = `servers/${this.mailbox.name}/${name}`;
    if (this.held.has(path)) return;
    this.held.add(path);
    this.send({ path, data: readFileSync(join(this.mailbox.directory, path), "base64") });
  }

  private send(message: ToPod): void {
    this.child.stdin.write(`${JSON.stringify(message)}\n`);
  }

  private receive(message: FromPod): void {
    if ("holds" in message) {
      for (const path of message.holds) this.held.add(path);
      this.hasAnswered = true;
      this.needsCode = !message.hasCode;
      this.send({ received: this.received });
      return;
    }
    // A pod runs other people's code, so it may write only its own answers and logs.
    const { path, end } = message;
    const own = new RegExp(
      String.raw`^(?:servers/${this.mailbox.name}|trials/\d+)/\w[\w.-]*\.(?:log|txt|json)$`,
    );
    if (
      !own.test(path) ||
      /\/(?:job|received|request-\d+)\.json$/.test(path) ||
      !existsSync(this.mailbox.path)
    )
      return;
    this.held.add(path);
    const [target, data] = [join(this.mailbox.directory, path), Buffer.from(message.data, "base64")];
    if (end === undefined) {
      replaceFile(target, data.toString(), { durable: false });
      return;
    }
    mkdirSync(dirname(target), { recursive: true });
    appendFileSync(target, data);
    this.received[path] = end;
    replaceFile(this.receivedPath, JSON.stringify(this.received), { durable: false });
  }
}
