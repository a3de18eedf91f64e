/** Which requests of a schedule share which stretches of prompt. */
import type { Schedule } from "../../domain/workload.js";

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

/** A node of the trie of all prompts. */
interface Block {
  visits: number;
  next?: Map<number, Block>;
  /** The segment that ends with it. */
  segment?: Segment;
}

export function sharedPrefixesOf({ prefixes, inputLen, primers = [] }: Schedule): SharedPrefixes | undefined {
  if (!prefixes) return undefined;
  const { blockTokens } = prefixes;
  const root: Block = { visits: 0 };
  const walk = (ids: readonly number[], length: number) => {
    let block = root;
    return ids.slice(0, Math.floor(length / blockTokens)).map((id) => {
      block.next ??= new Map();
      const child = block.next.get(id) ?? { visits: 0 };
      if (child.visits++ === 0) block.next.set(id, child);
      block = child;
      return child;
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
