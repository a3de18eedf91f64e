"""A vLLM worker that loads no weights and sleeps in place of the forward pass.

Its KV cache is real memory, laid out by vLLM, so that a connector can move it.
"""

import os
import random
import time

import torch
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.distributed.kv_transfer import (
    ensure_kv_transfer_initialized,
    ensure_kv_transfer_shutdown,
    get_kv_transfer_group,
    has_kv_transfer_group,
)
from vllm.model_executor.layers.attention import Attention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs
from vllm.v1.worker.gpu.kv_connector import get_kv_connector
from vllm.v1.worker.utils import allocate_kv_cache
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

MEMORY_BYTES = 64 << 20
WEIGHTS_SHARE = 0.1
USUAL_SHARE = 0.9
# Whole words in the tokenizer of make_model.py.
WORD_IDS = range(200, 800)
# The step on which the worker dies, as one does that runs out of GPU memory under load.
FATAL_STEP = int(os.environ.get("STANDIN_FATAL_STEP", "0"))


class Worker(WorkerBase):
    def init_device(self):
        parallel = self.parallel_config
        init_distributed_environment(
            parallel.world_size, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        ensure_model_parallel_initialized(parallel.tensor_parallel_size, parallel.pipeline_parallel_size)
        with set_default_torch_dtype(self.model_config.dtype):
            self.layer = Attention(2, 64, 1.0, cache_config=self.cache_config, prefix="model.layers.0.attn")
        # For each request, its prompt and output tokens so far.
        self.known = {}
        # A token follows from its prompt and its position, so that every launch gives the same answers.
        self.prompts = {}
        self.steps = 0

    def load_model(self, **_):
        pass

    def get_supported_tasks(self):
        return ("generate",)

    def get_kv_cache_layer_configs(self):
        return get_kv_cache_layer_configs(self.vllm_config)

    def determine_available_memory(self):
        return int(((self.cache_config.gpu_memory_utilization or USUAL_SHARE) - WEIGHTS_SHARE) * MEMORY_BYTES)

    def initialize_from_config(self, config):
        self.cache_config.num_gpu_blocks = config.num_blocks
        ensure_kv_transfer_initialized(self.vllm_config, config)
        layout = self.cache_config.get_resolved_kv_cache_layout()
        self.caches = allocate_kv_cache(config, torch.device("cpu"), layout)
        self.connector = get_kv_connector(self.vllm_config, self.caches)

    def get_kv_connector_handshake_metadata(self):
        metadata = has_kv_transfer_group() and get_kv_transfer_group().get_handshake_metadata()
        return {(0, self.rank): metadata} if metadata else None

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def update_max_model_len(self, length):
        self.model_config.max_model_len = length

    def reset_encoder_cache(self):
        pass

    def shutdown(self):
        ensure_kv_transfer_shutdown()

    def execute_model(self, step):
        for request in step.finished_req_ids:
            self.known.pop(request, None)
            self.prompts.pop(request, None)
        if not step.total_num_scheduled_tokens:
            return self.connector.no_forward(step)
        self.steps += 1
        if self.steps == FATAL_STEP:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

        self.connector.pre_forward(step)
        requests = list(step.num_scheduled_tokens)
        fixed_ms = 16 if self.model_config.enforce_eager else 8
        time.sleep((fixed_ms + 0.25 * len(requests) + 0.05 * step.total_num_scheduled_tokens) / 1000)
        self.connector.finish_forward()
        self.output = ModelRunnerOutput(
            req_ids=requests,
            sampled_token_ids=self.sample(step),
            kv_connector_output=self.connector.post_forward(step.finished_req_ids),
        )
        if take_results := self.connector.transfer_results_taker():
            take_results(self.output)
        return None

    def sample_tokens(self, _grammar):
        return self.output

    def sample(self, step):
        """A request gets a token once all its known tokens are computed. Each draft is accepted half the time."""
        cached = step.scheduled_cached_reqs
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        for new in step.scheduled_new_reqs:
            self.known[new.req_id], computed[new.req_id] = len(new.prefill_token_ids), new.num_computed_tokens
            self.prompts[new.req_id] = hash(tuple(new.prompt_token_ids))
        sampled = []
        for request, scheduled in step.num_scheduled_tokens.items():
            count = int(computed[request] + scheduled >= self.known[request])
            while 0 < count <= len(step.scheduled_spec_decode_tokens.get(request, ())) and random.random() < 0.5:
                count += 1
            positions = range(self.known[request], self.known[request] + count)
            self.known[request] += count
            sampled.append([WORD_IDS[hash((self.prompts[request], at)) % len(WORD_IDS)] for at in positions])
        return sampled

    def take_draft_token_ids(self):
        output, count = self.output, self.speculative_config.num_speculative_tokens
        drafts = [random.choices(WORD_IDS, k=count if tokens else 0) for tokens in output.sampled_token_ids]
        return DraftTokenIds(output.req_ids, drafts)
