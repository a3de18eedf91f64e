/** Summaries of samples. An empty sample gives NaN. */

export function sum(values: ArrayLike<number>): number {
  let total = 0;
  for (let i = 0; i < values.length; i++) total += values[i] as number;
  return total;
}

export function mean(values: ArrayLike<number>): number {
  return sum(values) / values.length;
}

/** Ascending, without the NaN entries. */
export function sorted(values: ArrayLike<number>): Float64Array {
  const copy = Float64Array.from(values).sort();
  let end = copy.length;
  while (end > 0 && Number.isNaN(copy[end - 1])) end--;
  return copy.subarray(0, end);
}

/** Linear interpolation at rank (n − 1) · p / 100: NumPy's default, and so vLLM's. */
export function percentileOfSorted(ascending: ArrayLike<number>, percent: number): number {
  const rank = ((ascending.length - 1) * percent) / 100;
  const below = ascending[Math.floor(rank)] ?? Number.NaN;
  const above = ascending[Math.ceil(rank)] ?? Number.NaN;
  return below === above ? below : below + (above - below) * (rank - Math.floor(rank));
}

export function median(values: ArrayLike<number>): number {
  return percentileOfSorted(sorted(values), 50);
}

export function clamp(value: number, low: number, high: number): number {
  return Math.min(high, Math.max(low, value));
}

/** Φ(z), by formula 7.1.26 of Abramowitz and Stegun; the error is under 1e-7. */
export function normalCdf(z: number): number {
  const t = 1 / (1 + (0.3275911 * Math.abs(z)) / Math.SQRT2);
  const series =
    t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  const tail = 0.5 * series * Math.exp((-z * z) / 2);
  return z > 0 ? 1 - tail : tail;
}
