/** Cholesky factors of small matrices. A sampler needs thousands for each proposal, so they are bare typed arrays. */

export interface Factor {
  readonly logDeterminant: number;
  /** L⁻¹ v, whose squared length is vᵀ A⁻¹ v. */
  whiten(vector: ArrayLike<number>): Float64Array;
  /** A⁻¹ v. */
  solve(vector: ArrayLike<number>): Float64Array;
  /** The diagonal of A⁻¹. */
  inverseDiagonal(): Float64Array;
}

/** A pivot that rounding has pushed below this is raised to it. */
const LEAST_PIVOT = 1e-12;

export function dot(a: ArrayLike<number>, b: ArrayLike<number>): number {
  let total = 0;
  for (let i = 0; i < a.length; i++) total += (a[i] as number) * (b[i] as number);
  return total;
}

/** Of the symmetric positive-definite matrix A with these entries. Only those with `column` ≤ `row` are asked for. */
export function cholesky(size: number, entry: (row: number, column: number) => number): Factor {
  const lower = new Float64Array(size * size);
  let logDeterminant = 0;
  for (let i = 0; i < size; i++) {
    for (let j = 0; j <= i; j++) {
      let rest = entry(i, j);
      for (let k = 0; k < j; k++) rest -= (lower[i * size + k] as number) * (lower[j * size + k] as number);
      lower[i * size + j] =
        j < i ? rest / (lower[j * size + j] as number) : Math.sqrt(Math.max(rest, LEAST_PIVOT));
    }
    logDeterminant += 2 * Math.log(lower[i * size + i] as number);
  }
  const whiten = (vector: ArrayLike<number>) => {
    const solved = new Float64Array(size);
    for (let i = 0; i < size; i++) {
      let rest = vector[i] as number;
      for (let k = 0; k < i; k++) rest -= (lower[i * size + k] as number) * (solved[k] as number);
      solved[i] = rest / (lower[i * size + i] as number);
    }
    return solved;
  };
  const solve = (vector: ArrayLike<number>) => {
    const solved = whiten(vector);
    for (let i = size - 1; i >= 0; i--) {
      let rest = solved[i] as number;
      for (let k = i + 1; k < size; k++) rest -= (lower[k * size + i] as number) * (solved[k] as number);
      solved[i] = rest / (lower[i * size + i] as number);
    }
    return solved;
  };
  const inverseDiagonal = () =>
    Float64Array.from({ length: size }, (_, i) => {
      const column = whiten(new Float64Array(size).fill(1, i, i + 1));
      return dot(column, column);
    });
  return { logDeterminant, whiten, solve, inverseDiagonal };
}

/** Of `values` under a normal distribution with mean 0 and this covariance, less a constant. */
export function logLikelihood(covariance: Factor, values: ArrayLike<number>): number {
  const whitened = covariance.whiten(values);
  return -0.5 * (covariance.logDeterminant + dot(whitened, whitened));
}
