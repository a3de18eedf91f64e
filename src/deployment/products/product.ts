import type { Container } from "../containers.js";
import type { Field } from "../yaml-field.js";

export interface Surroundings {
  /** Every object of the file. */
  readonly documents: readonly Field[];
  readonly dotEnv: string;
}

/** The containers that a product makes of a YAML document. Undefined for a document that is not the product's. */
export type Product = (root: Field, surroundings: Surroundings) => Container[] | undefined;

export const isKind = (root: Field, kind: RegExp): boolean => kind.test(root.at("kind").text ?? "");

/** A model's name from `hf://org/name`. Any other address stays whole, as a path does. */
export const modelAt = (uri: string | undefined): string | undefined =>
  uri?.replace(/^hf:\/\/([^:]*).*/, "$1");
