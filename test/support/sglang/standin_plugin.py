"""Lets SGLang start on the CPU with the flags of a GPU. SGLang finds this through standin-1.dist-info."""

import multiprocessing

from sglang.srt.plugins.hook_registry import HookRegistry, HookType

MEMORY_BYTES = 64 << 20
WEIGHT_BYTES = MEMORY_BYTES // 10
free_bytes = MEMORY_BYTES


def set_defaults(_result, parser):
    parser.set_defaults(device="cpu", load_format="dummy", attention_backend="torch_native", mem_fraction_static=0.9)


def register():
    HookRegistry.register("sglang.srt.server_args.ServerArgs.add_cli_args", set_defaults, HookType.AFTER)
    HookRegistry.register("sglang.srt.utils.device.get_free_cpu_memory", lambda: free_bytes, HookType.REPLACE)
    # SGLang asks to spawn its scheduler and detokenizer. Forking spares each an import of PyTorch.
    multiprocessing.set_start_method("fork")
    multiprocessing.set_start_method = lambda *_, **__: None
