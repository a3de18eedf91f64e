/** What a trial is asked, and what it reports, about whether its server gives the reference's answers. */
import { z } from "zod";

const referenceReplySchema = z.object({
  prompt: z.string(),
  /** The text of each token, in order. The token that ends a reply has none. */
  tokens: z.array(z.string()),
  /** For each token, the others that were nearly as likely. Null where the server did not show them all. */
  ties: z.array(z.array(z.string()).nullable()),
});

/** How many tokens were compared, and at how many of them a reply parted from the reference's. */
const tallySchema = z.object({ tokens: z.number(), partings: z.number() });

const referenceAnswersSchema = z.object({
  replies: z.array(referenceReplySchema),
  /** Without log-probabilities every parting counts, since rounding cannot be told from harm. */
  hasLogprobs: z.boolean(),
  /** The reference's second answers against its first. */
  repeat: tallySchema,
});

const comparisonSchema = tallySchema.extend({
  prompts: z.number(),
  /** The prompt whose reply parted soonest. */
  example: z.object({ prompt: z.string(), expected: z.string(), got: z.string() }).optional(),
});

export const answersReportSchema = z.object({
  /** From the reference, where they are fit to compare with. */
  reference: referenceAnswersSchema.optional(),
  comparison: comparisonSchema.optional(),
  /** What is wrong with the replies in themselves, such as being empty. */
  fault: z.string().optional(),
  /** What `accuracy.command` printed last, or why it gave no score. */
  score: z.number().optional(),
  scoreError: z.string().optional(),
});

export type ReferenceReply = z.output<typeof referenceReplySchema>;
export type Tally = z.output<typeof tallySchema>;
export type ReferenceAnswers = z.output<typeof referenceAnswersSchema>;
export type Comparison = z.output<typeof comparisonSchema>;
export type AnswersReport = z.output<typeof answersReportSchema>;

export interface AnswersRequest {
  /** Record the replies as the reference's, compare them with those, or only see that they are not empty or endless. */
  readonly check?: "record" | ReferenceAnswers | "alone";
  /** The user's evaluation, to run after the load. */
  readonly evaluation?: { readonly command: readonly string[]; readonly timeout?: string };
  /** The reference is evaluated even where it misses the SLO. */
  readonly isReference?: boolean;
}
