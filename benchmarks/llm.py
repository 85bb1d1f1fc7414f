"""Times the LLM scorer beside a full forward pass. It needs only torch and transformers.

`qwen` saves a random Qwen3.5-4B, as speed and memory do not depend on the weights, and downloads
nothing. With --data it scores real text, and with --interfaces it also runs each interface.
"""

import argparse
import gzip
import importlib.util
import json
import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from spacy_piigate.scorers.linear_head import WINDOW_CHARS, HeadScorer, LinearHead
from spacy_piigate.scorers.llm.encoder import load_encoder
from spacy_piigate.scorers.llm.model import Projection

from .full_forward import FullForward
from .random_qwen import FULL_SIZE, TINY, build_random_head, save_checkpoint

Metrics = dict[str, Any]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
THREAD_COUNT = 16
CORPORA = {
    "paragraphs": ("nemotron_pieces", "traffic_paragraphs"),
    "messages": ("traffic_messages",),
}
_SHORT_TEXT = "Thanks, please send the new laptop to the office before the weekend."
_WORDS = """the patient form was signed by a nurse and sent to billing with account details for
review please confirm your address before we renew this policy next month""".split()


def generate_texts(count: int, mean_tokens: int) -> list[str]:
    """Each word is one token. The lengths are distributed like those of real records."""
    rng = random.Random(0)
    lengths = (min(int(rng.gammavariate(2, mean_tokens / 2)) + 2, 300) for _ in range(count))
    return [" ".join(rng.choices(_WORDS, k=length)) for length in lengths]


def sample_texts(count: int, data_directory: Path, corpora: Sequence[str]) -> list[str]:
    """Return distinct texts that fit one window, since a full forward pass has no windows."""
    texts = []
    for corpus in corpora:
        with gzip.open(data_directory / "dev" / f"{corpus}.jsonl.gz") as lines:
            texts += [json.loads(line)["text"] for line in lines]
    candidates = sorted({text for text in texts if len(text) <= WINDOW_CHARS})
    return random.Random(0).sample(candidates, min(count, len(candidates)))


def measure(run: Callable[[], Any], device: str, repeats: int = 3) -> tuple[float, Any]:
    """Return the median seconds of `run`, which must copy its result to the host, and that result.

    A GPU is timed by the wall clock after a warm-up run. The CPU is timed once, in CPU time.
    """
    clock = time.perf_counter if device == "cuda" else time.process_time
    durations = []
    for _ in range(1 + repeats * (device == "cuda")):
        start = clock()
        result = run()
        durations.append(clock() - start)
    return statistics.median(durations[1:] or durations), result


def map_in_threads(function: Callable[[str], Any], texts: Sequence[str]) -> list[Any]:
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, texts))


def load_scorer(fields: Metrics, device: str, dtype: str) -> HeadScorer:
    head = LinearHead(fields)
    return HeadScorer(head, load_encoder(head, device, dtype))


def benchmark_smollm2(count: int) -> Metrics:
    from .oracle import Oracle

    texts, head = generate_texts(count, 12), build_random_head(SMOLLM2, 18, 30, 576)
    head["temperature"] = 20.0
    scorer, oracle = load_scorer(head, "cpu", "float32"), Oracle(SMOLLM2)
    seconds, scores = measure(partial(scorer.predict, texts), "cpu")
    baseline_seconds, expected = measure(partial(oracle.run_early_exit, texts, head), "cpu")
    return {
        "texts_per_second": count / seconds,
        "speed_up": baseline_seconds / seconds,
        "max_difference": np.abs(scores - expected).max(),
    }


def measure_matmul_rate(device: str, dtype: str) -> float:
    """Return the sustained FLOP/s of square matrix products on random data."""
    size, count = (8192, 300) if device == "cuda" else (1024, 3)
    square = torch.randn(size, size, device=device, dtype=getattr(torch, dtype))
    output = torch.empty_like(square)

    def multiply() -> float:
        for _ in range(count):
            torch.mm(square, square, out=output)
        return output[0, 0].item()

    return 2 * count * size**3 / measure(multiply, device)[0]


def measure_scorer(
    head: Metrics, workloads: dict[str, list[str]], device: str, dtype: str
) -> Metrics:
    start = time.perf_counter()
    scorer = load_scorer(head, device, dtype)
    metrics: Metrics = {"load_seconds": time.perf_counter() - start}
    encoder: Any = scorer.encoder
    # The last block is not counted, as most of it runs on one token of each text.
    parts = (part for b in encoder.model.blocks[:-1] for part in (vars(b) | vars(b.mixer)).values())
    flop_per_token = 2 * sum(part.parameter_count for part in parts if isinstance(part, Projection))
    for name, texts in workloads.items():
        seconds, scores = measure(partial(scorer.predict, texts), device)
        prompts = encoder.tokenize(texts)
        token_count = sum(len(prompt) - len(encoder.forward.prefix) for prompt in prompts)
        metrics[name] = {
            "texts_per_second": len(texts) / seconds,
            "tokens_per_text": token_count / len(texts),
            "tflops": token_count * flop_per_token / seconds / 1e12,
            "scores": scores,
            "prompts": prompts,
        }
        if device == "cuda":
            run = partial(map_in_threads, lambda text: scorer.predict([text]), texts)
            metrics[name]["threaded_texts_per_second"] = len(texts) / measure(run, device, 1)[0]
    metrics["short_text_ms"] = 1000 * measure(partial(scorer.predict, [_SHORT_TEXT]), device, 50)[0]
    return metrics


def measure_baseline(
    head: Metrics, workloads: dict[str, list[str]], prompts: Metrics, device: str, dtype: str
) -> Metrics:
    """Time a full forward pass, at the fastest of several batch sizes."""
    if has_anyjev := importlib.util.find_spec("anyjev"):
        from .oracle import Oracle

        oracle = Oracle(head["model"], device, dtype)
        backend, run, inputs = oracle.backend, oracle.run_full_forward, workloads
    else:
        backend = FullForward(head["model"], device, dtype, 1)
        run, inputs = backend.predict, prompts
    metrics: Metrics = {"name": "anyjev" if has_anyjev else "transformers"}
    for name, rows in inputs.items():
        trials = []
        # anyjev's default of 16 would be mostly padding among the few texts that a CPU can score.
        for backend.batch_size in (16, 64) if device == "cuda" else (2,):
            seconds, scores = measure(partial(run, rows, head), device, 1)
            trials.append((len(rows) / seconds, backend.batch_size, scores))
        metrics[name] = max(trials, key=lambda trial: trial[0])
    return metrics


def compute_reference(head: Metrics, prompts: Metrics, device: str, dtype: str) -> Metrics:
    """Score in float32, which distinguishes rounding errors from a fault."""
    reference = FullForward(head["model"], device, dtype, 32 if device == "cuda" else 4)
    reference.use_float32(head["layer_abs"])
    metrics = {name: reference.predict(rows, head) for name, rows in prompts.items()}
    return metrics | {"matmul_tflops": measure_matmul_rate(device, dtype) / 1e12}


def run_with_peak_memory(function: Callable[..., Any], *arguments: Any) -> Metrics:
    """Add to the figures of `function` the peak memory of the process, and that on a GPU."""
    metrics = function(*arguments) or {}
    unit = 1 if sys.platform == "darwin" else 1024
    metrics["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    if torch.cuda.is_initialized():
        metrics["peak_gpu_gb"] = torch.cuda.max_memory_allocated() / 1e9
    return metrics


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Metrics:
    """Isolate the peak memory of `function`, and keep only one model in memory at a time."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run_with_peak_memory, function, *arguments).result()


def benchmark_qwen(
    count: int,
    sizes: dict[str, int],
    device: str,
    dtypes: Sequence[str],
    data_directory: Path | None = None,
    run_interfaces: bool = False,
) -> Iterator[Metrics]:
    """Yield figures for the scorer in each of `dtypes`. The baseline runs in the first."""
    run = run_in_subprocess if sizes is FULL_SIZE else run_with_peak_memory
    workloads = {"generated": generate_texts(count, 100)}
    corpus = workloads["generated"]
    if data_directory:
        workloads = {n: sample_texts(count, data_directory, c) for n, c in CORPORA.items()}
        # Trained on only a few texts, the tokenizer would make one token of each.
        corpus = [text for c in CORPORA.values() for text in sample_texts(2000, data_directory, c)]
    block_count = sizes["num_hidden_layers"]
    with tempfile.TemporaryDirectory() as temporary:
        model = Path(temporary, "model")
        run(save_checkpoint, model, sizes, corpus, device)
        head = build_random_head(model, block_count * 22 // 32, block_count, sizes["hidden_size"])
        by_dtype = {dtype: run(measure_scorer, head, workloads, device, dtype) for dtype in dtypes}
        prompts = {name: by_dtype[dtypes[0]][name]["prompts"] for name in workloads}
        baseline = run(measure_baseline, head, workloads, prompts, device, dtypes[0])
        reference = run(compute_reference, head, prompts, device, dtypes[0])
        for dtype, metrics in by_dtype.items():
            for name in workloads:
                row, (baseline_rate, batch_size, expected) = metrics.pop(name), baseline[name]
                scores, _ = row.pop("scores"), row.pop("prompts")
                yield {
                    "dtype": dtype,
                    "workload": name,
                    **row,
                    "matmul_ratio": row["tflops"] / reference["matmul_tflops"],
                    "baseline": f"{baseline['name']} at batch size {batch_size}",
                    "speed_up": row["texts_per_second"] / baseline_rate,
                    "max_difference": np.abs(scores - expected).max(),
                    "score_range": [expected.min(), expected.max()],
                    "error": _summarize_errors(scores, reference[name]),
                    "baseline_error": _summarize_errors(expected, reference[name]),
                }
            yield {"dtype": dtype, "matmul_tflops": reference["matmul_tflops"], **metrics}
        if run_interfaces:
            from .head_interfaces import INTERFACES, Job

            Path(temporary, "a.head.json").write_text(json.dumps(head))
            name = list(workloads)[-1]
            job = Job(Path(temporary), device, dtypes[0], workloads[name], baseline[name][2])
            for interface, function in INTERFACES.items():
                yield {"interface": interface, **run(function, job)}


def _summarize_errors(scores: np.ndarray, reference: np.ndarray) -> Metrics:
    errors = np.abs(scores - reference)
    return {"mean": errors.mean(), "max": errors.max()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["smollm2", "qwen"])
    parser.add_argument("--texts", type=int, help="default: 1024 on a GPU, else 32")
    parser.add_argument("--tiny", action="store_true", help="a narrow Qwen3.5 on the CPU")
    parser.add_argument("--data", type=Path, help="the directory that holds dev/")
    parser.add_argument("--dtypes", nargs="+", help="default: bfloat16, or float32 with --tiny")
    parser.add_argument("--interfaces", action="store_true", help="needs spaCy and Presidio")
    options = parser.parse_args()
    on_gpu = torch.cuda.is_available() and options.model == "qwen" and not options.tiny
    count = options.texts or (1024 if on_gpu else 32)
    environment = {
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "flash_linear_attention": bool(importlib.util.find_spec("fla")),
        "texts": count,
    }
    print(json.dumps(environment), flush=True)
    if options.model == "smollm2":
        print(json.dumps(benchmark_smollm2(count)))
        return
    sizes = TINY | {"num_hidden_layers": 32} if options.tiny else FULL_SIZE
    dtypes = options.dtypes or ["float32" if options.tiny else "bfloat16"]
    device = "cuda" if on_gpu else "cpu"
    for metrics in benchmark_qwen(count, sizes, device, dtypes, options.data, options.interfaces):
        print(json.dumps(metrics, default=float), flush=True)


if __name__ == "__main__":
    main()
