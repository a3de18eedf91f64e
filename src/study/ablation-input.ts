/** An answer from a ready ablation table: its really feasible cells, ranked by requests/s per GPU. */

import { uniqBy } from "es-toolkit";
import { readBaseline } from "../deployment/baseline.js";
import type { AblationRow } from "../domain/analysis-rows.js";
import { InputError } from "../domain/errors.js";
import { gpusOf, type Point } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import { type Judgement, judge } from "../judge/judge.js";

const USUAL_TARGET = 0.95;

/** The pass-rate target that the table's own flags imply. */
export function impliedSlo(rows: readonly AblationRow[]): string {
  if (!rows.some((row) => row.offered_req_s_per_gpu !== undefined)) {
    throw new InputError(
      "the ablation table states no offered rates to rank its cells by; tune trust shows its verdicts",
    );
  }
  const rated = rows.filter((row) => row.real_pass_rate !== undefined);
  const fits = rated.every((row) => row.real_feasible === (row.real_pass_rate ?? 0) >= USUAL_TARGET);
  const lowestFeasible = Math.min(
    1,
    ...rated.filter((row) => row.real_feasible).map((row) => row.real_pass_rate ?? 1),
  );
  return `pass_rate>=${fits ? USUAL_TARGET : Math.max(0.001, Math.floor(lowestFeasible * 1000) / 1000)}`;
}

/** Each point's `label` is its cell's name in the table. */
export async function judgeAblation(rows: readonly AblationRow[], slo: Slo): Promise<Judgement[]> {
  const real = uniqBy(rows, ({ cell, role }) => `${role} ${cell}`).filter((row) => row.offered_req_s_per_gpu);
  const isOwnSlo = slo.requestLimits.length === 0 && slo.terms.every(({ name }) => name.endsWith("_rate"));
  return Promise.all(
    real.map(async (row): Promise<Judgement> => {
      const knobs: Point = await readBaseline(row.cell).catch(() => ({ variant: row.cell }));
      const rate = Number(((row.offered_req_s_per_gpu ?? 0) * gpusOf(knobs)).toPrecision(6));
      const point = { ...knobs, request_rate: rate, pass_rate: row.real_pass_rate, label: row.cell };
      const judgement = judge([{ point }], slo);
      if (isOwnSlo && row.real_pass_rate !== undefined) return judgement;
      if (!row.real_feasible)
        return { ...judgement, result: "fail", reasons: ["the table marks it infeasible"] };
      const reason = `the table marks it feasible, but does not say whether its SLO was ${slo.text}`;
      return { ...judgement, result: "likely", reasons: [reason] };
    }),
  );
}
