import { createWriteStream, type WriteStream } from "node:fs";
import type { Readable } from "node:stream";
import { stripVTControlCharacters } from "node:util";
import { redact } from "../../io/secrets.js";

/** Enough for the tracebacks of many workers, which follow the line that names the cause. */
const KEPT_LINES = 5000;
const LONGEST_LINE = 2 ** 16;

/** A server's output, without colours or secrets: on its way to a file, and its latest lines for a diagnosis. */
export class ServerLog {
  private lines: string[] = [];
  private file: WriteStream | undefined;

  constructor(
    private readonly secrets: readonly string[],
    private readonly onLines?: (lines: readonly string[]) => void,
  ) {}

  /** Whole lines only, so that a secret is never cut in two where redaction would miss it. */
  follow(stream: Readable): void {
    let rest = "";
    stream.setEncoding("utf8").on("data", (chunk: string) => {
      const text = rest + chunk;
      const breakAt = Math.max(text.lastIndexOf("\n"), text.lastIndexOf("\r"));
      const end = text.length - breakAt > LONGEST_LINE ? text.length : breakAt + 1;
      rest = text.slice(end);
      this.add(text.slice(0, end));
    });
    stream.on("end", () => this.add(rest));
  }

  private add(text: string): void {
    const lines = redact(stripVTControlCharacters(text), this.secrets).match(/[^\r\n]+/g);
    if (!lines) return;
    this.write(lines);
    this.lines.push(...lines);
    this.onLines?.(lines);
    if (this.lines.length > 2 * KEPT_LINES) this.lines = this.lines.slice(-KEPT_LINES);
  }

  private write(lines: readonly string[]): void {
    if (lines.length > 0) this.file?.write(`${lines.join("\n")}\n`);
  }

  /** What was said since the log last turned to a new file. */
  recent(): readonly string[] {
    return this.lines;
  }

  /** Appends `preamble` and all later output to `path`. */
  turnTo(path: string, preamble: readonly string[] = []): void {
    this.file?.end();
    // A full disk costs the log, and not the trial.
    this.file = createWriteStream(path, { flags: "a" }).on("error", () => {});
    this.lines = [];
    this.write(preamble);
  }

  /** Resolves once all that was said so far is in the file. */
  flush(): Promise<unknown> {
    return new Promise((resolve) => (this.file ? this.file.write("", resolve) : resolve(undefined)));
  }
}
