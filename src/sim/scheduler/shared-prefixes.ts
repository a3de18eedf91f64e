/** Which requests of a schedule share which stretches of prompt. */
import type { Schedule } from "../../domain/workload.js";
import { cached } from "../../math/cached.js";

/** A stretch of prompt that a set of requests share in full, along with all that comes before it. */
export interface Segment {
  /** Segments are numbered from 0. */
  readonly id: number;
  /** Its place in the prompt, in tokens. */
  readonly from: number;
  readonly to: number;
}

export interface SharedPrefixes {
  readonly segments: number;
  /** For each request, and after them for each primer, its leading segments as far as any other has them too. */
  readonly paths: readonly (readonly Segment[])[];
}

/** A node of the trie of all prompts. Most have one child, so only further ones are given a map. */
class Block {
  visits = 0;
  /** The segment that ends with it. */
  segment?: Segment;
  private first?: Block;
  private others?: Map<number, Block>;

  constructor(private readonly id: number) {}

  child(id: number): Block {
    this.first ??= new Block(id);
    if (this.first.id === id) return this.first;
    this.others ??= new Map();
    return cached(this.others, id, () => new Block(id));
  }
}

export function sharedPrefixesOf({ prefixes, inputLen, primers = [] }: Schedule): SharedPrefixes | undefined {
  if (!prefixes) return undefined;
  const { blockTokens } = prefixes;
  const root = new Block(-1);
  const walk = (ids: readonly number[], length: number) => {
    let block = root;
    return ids.slice(0, Math.floor(length / blockTokens)).map((id) => {
      block = block.child(id);
      block.visits++;
      return block;
    });
  };
  const walks = [
    ...Array.from(inputLen, (length, request) => walk(prefixes.blockIds(request), length)),
    ...primers.map((primer) => walk(primer.blockIds, primer.inputLen)),
  ];
  let segments = 0;
  const pathOf = (blocks: readonly Block[]) => {
    const path: Segment[] = [];
    blocks.forEach((block, depth) => {
      if (block.visits === 1 || blocks[depth + 1]?.visits === block.visits) return;
      block.segment ??= { id: segments++, from: path.at(-1)?.to ?? 0, to: (depth + 1) * blockTokens };
      path.push(block.segment);
    });
    return path;
  };
  const paths = walks.map(pathOf);
  return { segments, paths };
}
