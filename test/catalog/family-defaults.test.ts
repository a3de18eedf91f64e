import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { guessesIn } from "../../src/catalog/model-config.js";
import { findModel } from "../../src/catalog/models.js";

const fixture = (name) =>
  JSON.parse(readFileSync(new URL(`../fixtures/models/${name}.json`, import.meta.url), "utf8"));
const read = (modelConfig) => findModel("mine", { modelConfig });

test.each([
  ["family-default-tied", 1.374],
  ["family-default-vocab", 1.405],
  ["harmless-field", 1.169],
])("%s has %d billion parameters, and nothing is guessed", (name, billions) => {
  expect(read(fixture(name)).parameters / 1e9).toBeCloseTo(billions, 3);
  expect(guessesIn(fixture(name))).toEqual([]);
});

test("Gemma-3-4B's config, which leaves out even its heads, gives the 3.88 billion of its language model", () => {
  const text_config = {
    model_type: "gemma3_text",
    hidden_size: 2560,
    intermediate_size: 10_240,
    num_hidden_layers: 34,
    sliding_window: 1024,
  };
  expect(read({ model_type: "gemma3", text_config })).toMatchObject({
    parameters: expect.closeTo(3.88e9, -7),
    kvHeads: 4,
  });
});

test("a stated value wins over the family's, also under another name or as null", () => {
  const mistral = { ...fixture("harmless-field"), model_type: "mistral", vocab_size: undefined };
  const stated = JSON.parse(JSON.stringify({ ...mistral, padded_vocab_size: 1000, sliding_window: null }));
  expect(read(stated)).toMatchObject({ vocab: 1000, attention: [{ window: undefined }] });
  expect(read(mistral).attention).toMatchObject([{ window: 4096 }]);
});

test("each field that is guessed for an unknown family is named with its value", () => {
  const config = { model_type: "novel", num_hidden_layers: 4, hidden_size: 512, num_attention_heads: 8 };
  expect(guessesIn(config)).toEqual([
    "vocab_size = 32000",
    "tie_word_embeddings = false",
    "num_key_value_heads = 8",
    "intermediate_size = 2048",
    "head_dim = 64",
  ]);
  expect(guessesIn({ ...config, num_experts: 8 })).toContain("num_experts_per_tok = 1");
});

test("notes beside the architecture are passed over, and an unknown kind of layer is not", () => {
  const notes = { conversation_template: "chat", end_header_token_id: 7 };
  expect(read({ ...fixture("harmless-field"), ...notes })).toBeDefined();
  expect(read({ ...fixture("harmless-field"), cross_attention_layers: [3] })).toBeUndefined();
});
