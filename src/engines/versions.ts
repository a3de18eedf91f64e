/** Whether `version`, such as 0.5.9.post1, is known to be older than the release `numbers`. A build without tags calls itself 0.0.0 or 0.1.dev. */
export function isBefore(version: string | undefined, ...numbers: number[]): boolean {
  const parts = /^v?(?!0\.0\.0|0\.1\.dev)(\d+(?:\.\d+)*)(?![\da-f]{5})/
    .exec(version ?? "")?.[1]
    ?.split(".")
    .map(Number);
  const differences = numbers.map((number, i) => (parts?.[i] ?? 0) - number);
  return parts !== undefined && (differences.find((difference) => difference !== 0) ?? 0) < 0;
}
