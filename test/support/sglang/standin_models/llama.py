"""A Llama that sleeps in place of the forward pass. The KV pool, the radix cache and the sampler are SGLang's own."""

import os
import time

import standin_plugin
import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.models import llama

# Whole words in the tokenizer of make_model.py.
WORD_IDS = range(200, 800)
# The step on which the model dies, as one does that runs out of GPU memory under load.
FATAL_STEP = int(os.environ.get("STANDIN_FATAL_STEP", "0"))


class LlamaForCausalLM(llama.LlamaForCausalLM):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.steps = 0
        standin_plugin.free_bytes -= standin_plugin.WEIGHT_BYTES

    def forward(self, input_ids, positions, forward_batch, **_):
        """A request's next token depends only on its last token and that token's position."""
        self.steps += 1
        if self.steps == FATAL_STEP:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        requests = forward_batch.batch_size
        time.sleep((8 + 0.25 * requests + 0.05 * len(input_ids)) / 1000)
        is_decode = forward_batch.forward_mode.is_decode()
        last = torch.arange(requests) if is_decode else forward_batch.extend_seq_lens.cumsum(0) - 1
        chosen = WORD_IDS.start + (31 * input_ids[last] + 17 * positions[last]) % len(WORD_IDS)
        logits = 30.0 * torch.nn.functional.one_hot(chosen, self.config.vocab_size)
        return LogitsProcessorOutput(next_token_logits=logits)


EntryClass = LlamaForCausalLM
