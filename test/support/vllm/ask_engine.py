"""Answers questions on an installed engine: `python ask_engine.py vllm|sglang QUESTIONS.json ANSWERS.json`.

The questions are command lines, without the program. The answers are what the engine's own parser made of each,
its flags, the texts in its source, and its defaults.
"""

import argparse
import ast
import contextlib
import dataclasses
import importlib
import io
import json
import re
import sys
from pathlib import Path

# The folders that hold the messages and metrics of a server.
SOURCES = {
    "vllm": [
        *("config", "engine", "compilation", "platforms", "transformers_utils/config.py", "v1/core", "v1/engine"),
        *("v1/executor", "v1/metrics", "v1/spec_decode/metrics.py", "v1/worker/utils.py", "v1/utils.py", "envs.py"),
        *("distributed/kv_transfer", "model_executor/models/config.py", "entrypoints/serve"),
        "distributed/device_communicators/shm_broadcast.py",
    ],
    "sglang": [
        *("srt/arg_groups", "srt/observability", "srt/managers/scheduler.py", "srt/entrypoints/engine.py"),
        *("srt/mem_cache/kv_cache_configurator.py", "srt/model_executor", "srt/distributed/bootstrap.py"),
        *("srt/configs/model_config.py", "srt/entrypoints/http_server.py"),
    ],
}


def texts_of(engine):
    """Every string in the source, with 1 in place of each value that is filled in."""
    root = Path(importlib.import_module(engine).__file__).parent
    texts = set()
    for place in (root / name for name in SOURCES[engine]):
        for path in place.rglob("*.py") if place.is_dir() else [place]:
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.JoinedStr):
                    texts.add("".join(part.value if isinstance(part, ast.Constant) else "1" for part in node.values))
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    texts.add(re.sub(r"%[.\d]*[dsf]", "1", node.value))
    return sorted(texts)


def vllm():
    import standin_platform
    from vllm import envs
    from vllm.config import CacheConfig, SpeculativeConfig
    from vllm.engine.arg_utils import EngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    top = FlexibleArgumentParser()
    parser = ServeSubcommand().subparser_init(top.add_subparsers())
    draft_keys = {field.name for field in dataclasses.fields(SpeculativeConfig)}

    def parse(argv):
        args = top.parse_args(["serve", *argv])
        if unknown := set(args.speculative_config or ()) - draft_keys:
            raise ValueError(f"unknown keys of --speculative-config: {unknown}")
        return args

    def batch_defaults(name, gib):
        standin_platform.NAME, standin_platform.GIB = name, gib
        tokens, seqs = (table[UsageContext.OPENAI_API_SERVER] for table in EngineArgs.get_batch_defaults(1))
        return {"name": name, "memoryGb": gib, "max_num_batched_tokens": tokens, "max_num_seqs": seqs}

    gpus = [("L4", 24), ("L40S", 48), ("A100 80GB", 80), ("H100", 80), ("H200", 141), ("B200", 180)]
    facts = {"batches": [batch_defaults(*gpu) for gpu in gpus], "compileKeys": list(envs.compile_factors())}
    caches = [CacheConfig(enable_extensible_kv_cache=is_on) for is_on in (True, False)]
    return parser, parse, {**facts, "shares": [cache.resolved_gpu_memory_utilization for cache in caches]}


def sglang():
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    return parser, parser.parse_args, {}


def answer(parse, argv):
    complaints = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaints):
            return {"values": vars(parse(argv))}
    except (SystemExit, ValueError) as error:
        return {"error": f"{error} {complaints.getvalue()[-300:]}"}


def plain(value):
    return vars(value) if dataclasses.is_dataclass(value) else getattr(value, "name", str(value))


engine, questions, answers = sys.argv[1:]
parser, parse, facts = {"vllm": vllm, "sglang": sglang}[engine]()
flags = [
    {"names": action.option_strings, "default": action.default, "choices": list(action.choices or ())}
    for action in parser._actions
    if "Deprecated" not in type(action).__name__
]
parsed = [answer(parse, argv) for argv in json.loads(Path(questions).read_text())]
text = json.dumps({"parsed": parsed, "flags": flags, "texts": texts_of(engine), **facts}, default=plain, skipkeys=True)
Path(answers).write_text(re.sub(r"(?<=[:,\[] )-?(Infinity|NaN)\b(?=[,}\]])", "null", text))
