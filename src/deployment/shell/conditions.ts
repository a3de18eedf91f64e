/** The tests of a script that the file itself decides. Any other gives undefined, and both its branches count. */
import type { TestExpression } from "unbash";
import { isKnown, type Located } from "../located.js";
import { textsOf } from "../words.js";
import { type Expansion, expandString } from "./expand.js";

export type Truth = boolean | undefined;

export const not = (truth: Truth): Truth => (truth === undefined ? undefined : !truth);

const COMPARISONS: Readonly<Record<string, (a: number, b: number) => boolean>> = {
  "-eq": (a, b) => a === b,
  "-ne": (a, b) => a !== b,
  "-gt": (a, b) => a > b,
  "-ge": (a, b) => a >= b,
  "-lt": (a, b) => a < b,
  "-le": (a, b) => a <= b,
};

/** The arguments of `test`, or those between `[` and `]`. */
export function truthOfTest(words: readonly Located[]): Truth {
  if (!words.every(isKnown)) return undefined;
  const [first = "", second = "", third = ""] = textsOf(words);
  if (first === "!" && words.length > 1) return not(truthOfTest(words.slice(1)));
  if (words.length === 1) return first !== "";
  if (words.length === 2 && /^-[nz]$/.test(first)) return (second === "") === (first === "-z");
  if (words.length !== 3) return undefined;
  // In `[[`, the right side may be a pattern.
  if (/^(?:==?|!=)$/.test(second))
    return /[*?[(]/.test(third) ? undefined : (first === third) !== (second === "!=");
  const isNumeric = [first, third].every((text) => /^\d+$/.test(text)) && Object.hasOwn(COMPARISONS, second);
  return isNumeric ? COMPARISONS[second]?.(Number(first), Number(third)) : undefined;
}

/** What stands between `[[` and `]]`. */
export function truthOf(test: TestExpression, expansion: Expansion): Truth {
  const operator = { text: "operator" in test ? test.operator : "", origins: [] };
  switch (test.type) {
    case "TestUnary":
      return truthOfTest([operator, expandString(test.operand, expansion)]);
    case "TestBinary":
      return truthOfTest([expandString(test.left, expansion), operator, expandString(test.right, expansion)]);
    case "TestNot":
      return test.negations.reduce(not, truthOf(test.operand, expansion));
    case "TestGroup":
      return truthOf(test.expression, expansion);
    case "TestLogical": {
      const [truths, decisive] = [
        test.operands.map((one) => truthOf(one, expansion)),
        test.operator === "||",
      ];
      if (truths.includes(decisive)) return decisive;
      return truths.includes(undefined) ? undefined : !decisive;
    }
  }
}
