/** The prompts that the reference answers. Ours break off in mid-sentence, so that a model with no chat template goes on too. */
import { difference, range, uniq } from "es-toolkit";
import { LEAST_REPLIES } from "../../judge/answers.js";
import { seededRandom } from "../../math/random.js";

/** Tokens in each reply. With `PROMPTS`, that is about a thousand, which tells 1% from the rate of a harmful cell. */
export const REPLY_TOKENS = 32;
const PROMPTS = 32;
/** Of those, the most that come from a data set. The rest keep the check working where its replies are one word. */
const MOST_OWN_PROMPTS = 24;
/** The longest prompt spans many blocks of a cache, and more than one step of a chunked prefill. */
const MOST_PROMPT_TOKENS = 4096;
const LONG_SHARES = [1, 0.5, 0.25];
/** Room in the context for the reply and a chat template. */
const RESERVED_TOKENS = REPLY_TOKENS + 96;
/** Fewer than most text has, so that a prompt fits where it is meant to. */
const CHARS_PER_TOKEN = 3;

const SHORT_PROMPTS = [
  "Bread rises in a warm kitchen because the yeast",
  "def median(values):\n    ordered = sorted(values)\n    middle =",
  "The main difference between a lake and a reservoir is that",
  "Dear Ms Okafor,\n\nThank you for your letter about the broken boiler. We have",
  "To change a bicycle tyre, first",
  "A train leaves at 9:15 and arrives at 11:40. To find how long the journey takes, we",
  "SELECT customer_id, SUM(total) AS spent\nFROM orders\nWHERE",
  "When the lighthouse keeper opened the door that morning, she",
  "La ville de Lyon est connue pour",
  "Plants need sunlight because",
  "The Roman roads lasted for centuries, mainly because",
  '{"title": "Garden planner", "description": "An app that',
  "Three things to check before you sign a lease are",
  "A hash table finds a key quickly because it",
  "The tides are highest when",
  "Review: I have used this kettle every day for a year, and",
  "In a game of chess, the knight is unusual because",
  "Las abejas son importantes porque",
  "If a shirt costs 40 dollars and the price falls by a quarter, then",
  "// Returns true if the year is a leap year.\nfunction isLeapYear(year) {\n  return",
  "Vaccines protect the body by",
  "The committee met on Tuesday to discuss the new bridge, and agreed that",
  "Inflation makes savings worth less because",
  "For a simple tomato soup you will need",
  "The planets nearest to the Sun are",
  "Customer: My parcel has not arrived.\nAgent: I am sorry to hear that. Could you",
  "A violin and a cello differ in that",
  "The best way to learn a new language as an adult is",
  "Earthquakes happen most often where",
  "After the storm had passed, the two brothers walked down to the harbour and",
  "A git branch is useful when you want to",
  "Sleep matters for memory because",
];

const PEOPLE = ["The baker", "A nurse", "The pilot", "Our neighbour", "The judge", "A student", "The farmer"];
const DEEDS = ["bought", "repaired", "painted", "borrowed", "sold", "found", "delivered", "cleaned"];
const THINGS = ["a ladder", "two chairs", "an old clock", "a red boat", "some maps", "a piano", "the lamps"];
const PLACES = ["at the market", "near the river", "in the square", "behind the school", "at the station"];

/** A diary whose question can be answered only from its first lines. */
function diary(chars: number, number: number): string {
  const random = seededRandom(`diary ${number}`);
  const pick = (words: readonly string[]) => words[Math.floor(random() * words.length)];
  const question = "\n\nThe diary began by saying where the spare key is kept. It is";
  let text = `Diary ${number + 1}. The spare key is kept under ${pick(THINGS)} ${pick(PLACES)}.\n`;
  for (;;) {
    const entry = ` ${pick(PEOPLE)} ${pick(DEEDS)} ${pick(THINGS)} ${pick(PLACES)}.`;
    if (text.length + entry.length + question.length > chars) return text + question;
    text += entry;
  }
}

/** Spread over the data set's lengths, with the longest first, and cut to fit. */
function sampleOf(texts: readonly string[], chars: number): string[] {
  const sorted = uniq(texts).sort((a, b) => b.length - a.length);
  const count = Math.min(MOST_OWN_PROMPTS, sorted.length);
  return range(count).map((index) => {
    const text = sorted[Math.floor((index * sorted.length) / count)] as string;
    return [...text.slice(0, 2 * chars)].slice(0, chars).join("");
  });
}

/**
 * A slow server answers only the start of the list. So the fewest prompts that a check needs come first, and are the
 * shortest. After them, the longest comes next, and each kind of prompt is spread evenly.
 */
export function promptsFor(texts: readonly string[] = [], contextTokens = MOST_PROMPT_TOKENS): string[] {
  const chars =
    CHARS_PER_TOKEN * Math.min(MOST_PROMPT_TOKENS, Math.max(REPLY_TOKENS, contextTokens - RESERVED_TOKENS));
  const own = sampleOf(texts, chars);
  const long = LONG_SHARES.map((share, number) => diary(share * chars, number));
  const short = SHORT_PROMPTS.slice(0, PROMPTS - own.length - long.length);
  const mixed = [long, own, short]
    .flatMap((kind) => kind.map((prompt, index) => ({ prompt, place: index / kind.length })))
    .sort((a, b) => a.place - b.place)
    .map(({ prompt }) => prompt);
  const shortest = mixed.toSorted((a, b) => a.length - b.length).slice(0, LEAST_REPLIES);
  return [...shortest, ...difference(mixed, shortest)];
}

export function shortPrompts(count: number): string[] {
  return SHORT_PROMPTS.slice(0, count);
}
