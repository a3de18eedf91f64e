/** When the tokens of one reply arrived, as far as its chunks can show. */

/** Chunks closer than this left the server together: no engine decodes 4,000 tokens a second for one stream. */
const SAME_BURST_MS = 0.25;
/** Empty chunks pass for tokens only if they come at most this many times more slowly than the later ones. */
const PACE_TOLERANCE = 2;

/** Called for each chunk of tokens, except an empty first one. `gapMs` is undefined in the first call. */
export type ChunkListener = (atMs: number, gapMs: number | undefined) => void;

export class ChunkTimes {
  chunks = 0;
  /** Of the last token, or of the chunk that finishes the reply. */
  lastMs = Number.NaN;
  private firstChunkMs = Number.NaN;
  private chars = 0;
  /** The first text, and whatever arrived together with it. */
  private opening: { atMs: number; emptyBefore: number; chunks: number; chars: number } | undefined;
  private isFlowing = false;

  constructor(private readonly onChunk: ChunkListener | undefined) {}

  get hasText(): boolean {
    return this.opening !== undefined;
  }

  /** A token may have no text, so `chars` may be 0. */
  add(atMs: number, chars: number): void {
    const { opening, chunks } = this;
    if (chunks === 0) this.firstChunkMs = atMs;
    if (!opening) {
      if (chars > 0) this.opening = { atMs, emptyBefore: chunks, chunks: 1, chars };
    } else if (opening.emptyBefore + opening.chunks === chunks && atMs - this.lastMs < SAME_BURST_MS) {
      opening.chunks++;
      opening.chars += chars;
    }
    if (chars > 0 || chunks > 0) {
      this.onChunk?.(atMs, this.isFlowing ? atMs - this.lastMs : undefined);
      this.isFlowing = true;
    }
    this.chunks++;
    this.chars += chars;
    this.lastMs = atMs;
  }

  /**
   * When the first of `tokens` came, and how many had come by then. That is the first text, since an empty chunk
   * may be only a preamble. Empty chunks are tokens where there are several, the count of tokens matches that of
   * the chunks, and they keep the pace of the rest. `withheld` tokens were generated before any text, and not sent.
   */
  first(tokens: number, withheld = 0): { firstTokenMs: number; tokensAtFirst: number } {
    const { opening, chunks, firstChunkMs, lastMs } = this;
    const fromFirstChunk = { firstTokenMs: firstChunkMs, tokensAtFirst: 1 };
    // The last token may be in the closing chunk.
    const isOneToOne = chunks > 0 && (chunks === tokens || chunks === tokens - 1);
    if (!opening) return isOneToOne ? fromFirstChunk : { firstTokenMs: lastMs, tokensAtFirst: tokens };

    const { atMs, emptyBefore } = opening;
    const later = chunks - emptyBefore - opening.chunks;
    const keepsPace = (atMs - firstChunkMs) / emptyBefore <= (PACE_TOLERANCE * (lastMs - atMs)) / later;
    if (emptyBefore > 1 && chunks === tokens && later > 0 && keepsPace) return fromFirstChunk;

    // A chunk may hold several tokens, which only its share of the text can tell. Each later one holds at least one.
    const byText = Math.max(opening.chunks, Math.round(((tokens - withheld) * opening.chars) / this.chars));
    const early = Math.max(1, Math.min(emptyBefore + byText + withheld, tokens - later));
    // A pause of this process may split one burst in two, but the pace of the second still gives it away.
    const isOneBurst = lastMs - atMs < SAME_BURST_MS * (tokens - early);
    return { firstTokenMs: atMs, tokensAtFirst: isOneBurst ? tokens : early };
  }
}
