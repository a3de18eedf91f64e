import { expect, test } from "vitest";
import { redact, secretsIn } from "../../src/io/secrets.js";

test("secrets are found by the names of their variables", () => {
  const env = {
    HF_TOKEN: "first-secret",
    VLLM_API_KEY: "second-secret\n",
    GATE: "abc",
    HF_TOKEN_PATH: "/home/me/token",
    MAX_NUM_BATCHED_TOKENS: "16384000",
    HF_HUB_DISABLE_IMPLICIT_TOKEN: "1",
    OPENAI_API_KEY: "",
  };
  expect(secretsIn(env, ["GATE"])).toEqual(["first-secret", "second-secret", "abc"]);
});

test.each([
  ["Authorization: Bearer abc123", "Authorization: Bearer [redacted]"],
  ["vllm serve m --api-key s3cret --port 1", "vllm serve m --api-key [redacted] --port 1"],
  ["--api-key=s3cret", "--api-key=[redacted]"],
  ["--api-key 's3cret'", "--api-key '[redacted]'"],
  ['["--api-key","s3cret","--port"]', '["--api-key","[redacted]","--port"]'],
  ["non-default args: {'api_key': ['s3cret']}", "non-default args: {'api_key': ['[redacted]']}"],
  ["docker run -e HF_TOKEN=0123456789 image", "docker run -e HF_TOKEN=[redacted] image"],
  [
    "env API_KEY=abc VLLM_API_KEY='s3cret' MY_SECRET=x1 serve",
    "env API_KEY=[redacted] VLLM_API_KEY='[redacted]' MY_SECRET=[redacted] serve",
  ],
  ["tune --set api_key=s3cret --set tp=2", "tune --set api_key=[redacted] --set tp=2"],
  [`using hf_${"a".repeat(34)}.`, "using [redacted]."],
  ["http://me:p@ss@127.0.0.1:8000/v1", "http://[redacted]@127.0.0.1:8000/v1"],
  ["http://127.0.0.1/v1?api_key=s3cret&x=1", "http://127.0.0.1/v1?api_key=[redacted]&x=1"],
])("%s is hidden without being known", (text, hidden) => {
  expect(redact(text, [])).toBe(hidden);
  expect(redact(hidden, [])).toBe(hidden);
});

test("a known secret is hidden in each spelling", () => {
  const secret = 'a"b/c+d$&(long)';
  const text = `${secret} ${JSON.stringify(secret)} ${encodeURIComponent(secret)}`;
  expect(redact(text, [secret])).toBe('[redacted] "[redacted]" [redacted]');
});

test("ordinary text is left alone", () => {
  const text =
    "--max-num-batched-tokens 8192 --tokenizer t --eos-token e --api-key-file keys.txt hf_overrides={} max_tokens=16 eos_token=x HF_HUB_DISABLE_IMPLICIT_TOKEN=1 MONKEY=george http://127.0.0.1:8000/a@b";
  expect(redact(text, ["", "k"])).toBe(text);
});

test.each([
  ["vllm serve m --api-key «one» «two» «three» --port 80 > log"],
  [`--api-key '«one»' "«two»" \\\n  «three» 2>&1 | tee log`],
  [`["--api-key", "«one»", "«two»", "--port", "80"]`],
  [`{"baseline": "--api-key «one» «two»", "model": "m"}`],
  ["non-default args: {'api_key': ['«one»', '«two»'], 'model': 'm'}"],
])("every value of --api-key is hidden: %s", (marked) => {
  const hidden = marked.replaceAll(/«\w+»/g, "[redacted]");
  expect(redact(marked.replaceAll(/[«»]/g, ""), [])).toBe(hidden);
  expect(redact(hidden, [])).toBe(hidden);
});
