/** A posterior as an equal mixture of Student's t with 4 degrees of freedom, whose tails allow for surprises. */

export interface Component {
  readonly mean: number;
  readonly variance: number;
}

export type Posterior = readonly Component[];

/** Scales the t so that its 90% interval is that of a normal distribution with the same variance: 1.645 / 2.132. */
const WIDTH = 0.7716;

const widthOf = ({ variance }: Component) => WIDTH * Math.sqrt(variance) + 1e-9;

function average(posterior: Posterior, figureOf: (component: Component) => number): number {
  let total = 0;
  for (const component of posterior) total += figureOf(component);
  return total / posterior.length;
}

export function centreOf(posterior: Posterior): number {
  return average(posterior, ({ mean }) => mean);
}

export function varianceOf(posterior: Posterior): number {
  const centre = centreOf(posterior);
  return average(posterior, ({ mean, variance }) => variance + (mean - centre) ** 2);
}

/** The posterior of `scale` · X + `shift`, plus independent noise of the given variance. */
export function transformed(posterior: Posterior, scale: number, shift: number, noise = 0): Posterior {
  return posterior.map(({ mean, variance }) => ({
    mean: scale * mean + shift,
    variance: scale ** 2 * variance + noise,
  }));
}

export function chanceAbove(posterior: Posterior, level: number): number {
  return average(posterior, (component) => {
    const t = (component.mean - level) / widthOf(component);
    const u = Number.isFinite(t) ? t / Math.sqrt(4 + t * t) : Math.sign(t);
    return 0.5 + 0.25 * u * (3 - u * u);
  });
}

export function quantileOf(posterior: Posterior, chance: number): number {
  let low = Math.min(...posterior.map((component) => component.mean - 20 * widthOf(component)));
  let high = Math.max(...posterior.map((component) => component.mean + 20 * widthOf(component)));
  for (let step = 0; step < 24; step++) {
    const middle = (low + high) / 2;
    if (1 - chanceAbove(posterior, middle) < chance) low = middle;
    else high = middle;
  }
  return (low + high) / 2;
}

/** E[max(0, X − level)], in closed form. */
export function expectedExcess(posterior: Posterior, level: number): number {
  if (level === Infinity) return 0;
  return average(posterior, (component) => {
    const width = widthOf(component);
    const t = (level - component.mean) / width;
    return (width / 2) * ((t * t + 2) / Math.sqrt(t * t + 4) - t);
  });
}

/** The chance of all of several events that tend to happen together: between independence and the least of them. */
export function chanceOfAll(chances: readonly number[]): number {
  return Math.sqrt(chances.reduce((all, chance) => all * chance, 1) * Math.min(1, ...chances));
}
