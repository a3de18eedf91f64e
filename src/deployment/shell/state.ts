/** What is known of a shell's variables at one point of a script, whichever way the script got there. */
import { takeWhile, union } from "es-toolkit";
import { concat, fixed, type Located, slice } from "../located.js";
import { referenceTo, type Scope } from "../variables.js";
import type { Word } from "../words.js";

/** A string, or an array. The positional parameters are the array named `@`. */
export type Value = Located | readonly Word[];

export interface State extends Omit<Scope, "variables"> {
  variables: Map<string, Value>;
  exported: Set<string>;
  isOpen?: boolean;
}

export const isArray = (value: Value | undefined): value is readonly Word[] => Array.isArray(value);
export const wordsOf = (value: Value | undefined): readonly Word[] =>
  isArray(value) ? value : value ? [value] : [];

export function copyOf(state: State): State {
  return { ...state, variables: new Map(state.variables), exported: new Set(state.exported) };
}

export function forget(state: State, names: Iterable<string>): void {
  for (const name of names) state.variables.set(name, referenceTo(name));
}

/** Runs each branch on a copy of `state`, and leaves in it what holds after any of them. */
export function afterAny(state: State, branches: readonly ((state: State) => unknown)[]): void {
  const ends = branches.map((branch) => {
    const copy = copyOf(state);
    branch(copy);
    return copy;
  });
  for (const name of ends.reduce((all, end) => union(all, [...end.variables.keys()]), [] as string[])) {
    const values = ends.map(({ variables }) => variables.get(name) ?? referenceTo(name));
    state.variables.set(
      name,
      values.reduce((a, b) => eitherOf(name, a, b)),
    );
  }
  state.isOpen = ends.some(({ isOpen }) => isOpen);
}

/** What two values share is kept, as when a branch only adds flags. The rest is unknown, but for what it may hold. */
function eitherOf(name: string, a: Value, b: Value): Value {
  if (a === b) return a;
  const perhaps = (rests: readonly Located[]) => referenceTo(name, rests.map(possibleText).join(" "));
  if (isArray(a) || isArray(b)) {
    const [first, second] = [wordsOf(a), wordsOf(b)];
    const shared = takeWhile(first, (word, i) => word === second[i]);
    const rests = [...first.slice(shared.length), ...second.slice(shared.length)];
    return rests.length === 0 ? shared : [...shared, perhaps(rests)];
  }
  if (a.text === b.text)
    return { text: a.text, origins: a.origins.map((one) => ({ ...one, writer: undefined })) };
  const [shorter, longer] = a.text.length < b.text.length ? [a, b] : [b, a];
  if (shorter.text === "" || !longer.text.startsWith(`${shorter.text} `)) return perhaps([a, b]);
  return concat([shorter, fixed(" "), perhaps([slice(longer, shorter.text.length)])]);
}

/** The text, with each value that is one of a few replaced by all of them. */
function possibleText({ text, origins }: Located): string {
  return text.replaceAll(/\$\{[\w@]+\}/g, (reference, at: number) => origins[at]?.holds ?? reference);
}
