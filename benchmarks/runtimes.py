"""Our back end beside OpenVINO, ONNX Runtime and frozen Inductor, in f32, bf16 and int8.

python benchmarks/runtimes.py [MODEL...] [--formats FORMAT...] [--peers PEER...] [--threads N...]

It needs the extra `peers`.
"""

import argparse
import logging
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from estimates import cycles_per_second
from networks import NETWORKS, Network, made
from timing import fastest, print_row, resident_bytes
from torch._inductor import config as inductor_config
from torch.utils.flop_counter import FlopCounterMode

MODELS = (
    *("minilm-12", "minilm", "distilbert", "encoder-4096", "gpt2", "vit"),
    *("resnet-50", "mobilenet", "convnext"),
)
PEERS = "openvino", "onnxruntime", "inductor"
FORMATS = "f32", "bf16", "int8"
# A core with two units of 512 bits does so many operations in a cycle, in each format.
OPERATIONS_IN_A_CYCLE = {"f32": 64, "bf16": 128, "int8": 256}
# The runtimes check no module before a call, so the frozen forms in PyTorch are spared that too.
UNGUARDED = {"guard_filter_fn": torch.compiler.skip_guard_on_all_nn_modules_unsafe}
Call = Callable[[], Any]


def peak(format: str, threads: int) -> float:
    """Returns operations in a second. The clock moves with the load, so it is measured anew."""
    return OPERATIONS_IN_A_CYCLE[format] * threads * cycles_per_second()


class Model:
    """One network, in the forms that the runtimes take."""

    def __init__(self, name: str, folder: Path) -> None:
        self.network, self._folder = made(name), folder
        self.inputs = self.network.inputs
        self.is_convolutional = name.startswith(("resnet", "mobilenet", "convnext"))
        # Dynamic quantisation leaves convolutions as they are, and torchao takes only nn.Linear.
        has_linear = any(isinstance(each, torch.nn.Linear) for each in self.network.modules())
        self.is_linear = has_linear and not self.is_convolutional
        with (
            FlopCounterMode(display=False) as counter,
            torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        ):
            self.expected = self.network(*self.inputs)
        self.operations = counter.get_total_flops()

    @cached_property
    def onnx(self) -> Path:
        path = self._folder / "model.onnx"
        torch.onnx.export(self.network, self.inputs, path, verbose=False)
        return path

    @cached_property
    def fused_onnx(self) -> Path:
        """With the attention, norms and activations that ONNX Runtime's optimiser finds."""
        from onnxruntime.transformers.optimizer import optimize_model

        path = self._folder / "fused.onnx"
        optimize_model(str(self.onnx), opt_level=0).save_model_to_file(str(path))
        return path

    def in_pytorch(self, format: str) -> tuple[Network, tuple[torch.Tensor, ...]]:
        network = deepcopy(self.network)
        if format == "int8":
            from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

            quantize_(network, Int8DynamicActivationInt8WeightConfig())
        if format != "bf16":
            return network, self.inputs
        inputs = [each.bfloat16() if each.is_floating_point() else each for each in self.inputs]
        return network.bfloat16(), tuple(inputs)


def in_openvino(model: Model, format: str, threads: int) -> list[Call]:
    import openvino

    if format == "int8":
        return []
    settings = {"INFERENCE_PRECISION_HINT": format, "INFERENCE_NUM_THREADS": threads}
    compiled = openvino.Core().compile_model(model.onnx, "CPU", settings)
    request, inputs = compiled.create_infer_request(), [each.numpy() for each in model.inputs]
    return [lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]]


def in_onnxruntime(model: Model, format: str, threads: int) -> list[Call]:
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    def loaded(path: Path) -> Call:
        if format == "int8":
            graph, path = onnx.load(path), path.with_suffix(".int8.onnx")
            # The quantiser transposes weights, and would trip over the exporter's shapes.
            del graph.graph.value_info[:]
            types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            quantize_dynamic(graph, path, ["MatMul", "Attention"], extra_options=types)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, settings)
        names = [each.name for each in session.get_inputs()]
        inputs = {name: each.numpy() for name, each in zip(names, model.inputs, strict=True)}
        return lambda: session.run(None, inputs)[0]

    paths = [model.onnx] if model.is_convolutional else [model.onnx, model.fused_onnx]
    return [] if format == "bf16" else list(map(loaded, paths))


def in_inductor(model: Model, format: str, threads: int) -> list[Call]:
    """Dynamic sizes make it choose oneDNN's matmuls, which are faster here than MKL's."""
    network, inputs = model.in_pytorch(format)
    call = partial(
        torch.compile(network, dynamic=not model.is_convolutional, options={**UNGUARDED}), *inputs
    )
    with inductor_config.patch(freezing=True):
        call()
    return [call]


def in_tiledialect(model: Model, format: str, threads: int, freeze: bool) -> list[Call]:
    network, inputs = model.in_pytorch(format)
    options = {"fallback": False, "freeze": freeze, **(UNGUARDED if freeze else {})}
    ours = torch.compile(network, backend="tiledialect", dynamic=False, options=options)
    return [partial(ours, *inputs)]


def in_eager(model: Model, format: str, threads: int) -> list[Call]:
    network, inputs = model.in_pytorch(format)
    return [partial(network, *inputs)]


FORMS: dict[str, Callable[[Model, str, int], list[Call]]] = {
    "frozen": partial(in_tiledialect, freeze=True),
    "default": partial(in_tiledialect, freeze=False),
    "eager": in_eager,
    "openvino": in_openvino,
    "onnxruntime": in_onnxruntime,
    "inductor": in_inductor,
}


def compare(name: str, model: Model, format: str, threads: int, options: Any) -> float | None:
    """Prints a row, and returns our time with `freeze` over that of the best peer."""
    torch.compiler.reset()
    torch.set_num_threads(threads)
    names = ["frozen", "default", "eager", *options.peers]
    calls = {(n, i): c for n in names for i, c in enumerate(FORMS[n](model, format, threads))}
    errors = {
        key: (torch.as_tensor(call()).float() - model.expected).norm() / model.expected.norm()
        for key, call in calls.items()
    }
    seconds = fastest(calls, options.rounds)
    keys = {key[0]: key for key in sorted(seconds, key=seconds.__getitem__, reverse=True)}
    best = min((keys[n] for n in options.peers if n in keys), key=seconds.__getitem__, default=None)
    ours = keys["frozen"]
    ratio = best and seconds[ours] / seconds[best]
    print_row(
        *(name, format, threads),
        *[f"{1000 * seconds[keys[n]]:.2f}" if n in keys else "" for n in names],
        f"{ratio:.2f}" if ratio else "",
        f"{model.operations / peak(format, threads) / seconds[ours]:.0%}",
        " / ".join(f"{errors[key]:.0e}" for key in (ours, best) if key),
        f"{resident_bytes(calls[ours]) / 2**20:.1f}",
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(NETWORKS))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=4)
    options, ratios = parser.parse_args(), defaultdict(list)
    torch.set_grad_enabled(False)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    head = "model", "format", "threads", "ms: frozen", "default", "eager", *options.peers
    head += "ratio", "of the limit", "error: ours / peer", "MiB"
    print_row(*head)
    print_row(*["---"] * len(head))
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            model = Model(name, Path(folder))
            for format in (each for each in options.formats if each != "int8" or model.is_linear):
                for threads in options.threads:
                    if ratio := compare(name, model, format, threads, options):
                        ratios[format, threads].append(ratio)
    for (format, threads), each in ratios.items():
        print(f"geometric mean in {format} on {threads}: {geometric_mean(each):.2f}")


if __name__ == "__main__":
    main()
