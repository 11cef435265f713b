"""The default embedder and reranker in int8 on ONNX Runtime, which a CPU runs faster than torch.

The graph is built in memory from the model's own safetensors, so there is nothing more to download
or to store, and torch is not imported. Each text runs alone: int8 scales are set for each run, so
in a batch a text's result would depend on its neighbours.
"""

import functools
import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from promptflow_icl.engines.hardware import asked_precision, import_torch, pick_device
from promptflow_icl.engines.pretrained import load_encoder
from promptflow_icl.errors import LMUnavailable, needs_extra

T = TypeVar("T")

# The models whose recall has been measured in int8, with the most tokens that each reads.
_MEASURED = {
    ("embedder", "sentence-transformers/all-MiniLM-L6-v2"): 256,
    ("reranker", "cross-encoder/ms-marco-MiniLM-L6-v2"): 512,
}
_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
# Weights keep 7 bits, since with 8 the sums overflow on a CPU that has AVX2 and no VNNI.
_LARGEST_WEIGHT = 63


def load_int8(
    role: Literal["embedder", "reranker"], name: str, device: str | None
) -> "Bert | None":
    """The model in int8, or None if torch should run it."""
    if (role, name) not in _MEASURED or asked_precision() or not _on_cpu(device):
        return None
    if _silent_onnxruntime() is None:
        return None
    with needs_extra(f"The {role}"):
        from huggingface_hub import try_to_load_from_cache

    def cached() -> list[Path]:
        found = (try_to_load_from_cache(name, file) for file in _FILES)
        return [Path(path) for path in found if isinstance(path, str)]

    if len(cached()) < len(_FILES):
        load_encoder(role, name, "cpu")  # Downloads it, or explains why it cannot.
    if len(files := cached()) < len(_FILES):
        return None
    return Bert(files[0].parent, _MEASURED[role, name])


class Bert:
    """A BERT encoder that is pooled by its mean, or that has a head for one score."""

    def __init__(self, folder: Path, max_length: int) -> None:
        with needs_extra("Embedding and reranking"):
            from safetensors.numpy import load_file
            from tokenizers import Tokenizer
        self.max_seq_length = max_length
        self._read_weights = functools.partial(load_file, folder / _FILES[2])
        try:
            self._config = json.loads((folder / _FILES[0]).read_text(encoding="utf-8"))
            self.tokenizer = Tokenizer.from_file(str(folder / _FILES[1]))
            weights = self._weights()
        except Exception as error:  # Both libraries raise plain Exception.
            raise LMUnavailable(f"Cannot load {folder}: {error}. Delete that folder.") from error
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(max_length)
        self._words, self._positions, self._types = (
            weights[f"embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position", "token_type")
        )
        self._session = functools.cache(self._start_session)

    def embed(self, texts: Sequence[str], *, int8: bool) -> list[Any]:
        run = functools.partial(self._run, self._session(int8))
        return _on_all_cores(lambda text: run(text).mean(axis=0), texts)

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        run = functools.partial(self._run, self._session(True))
        return _on_all_cores(lambda pair: float(run(*pair).item()), pairs)

    def _run(self, session: Any, *texts: str) -> Any:
        tokens = self.tokenizer.encode(*texts)
        inputs = self._words[tokens.ids] + self._types[tokens.type_ids]
        return session.run(None, {"inputs": (inputs + self._positions[: len(tokens)])[None]})[0][0]

    def _weights(self) -> dict[str, Any]:
        return {name.removeprefix("bert."): array for name, array in self._read_weights().items()}

    def _start_session(self, int8: bool) -> Any:
        runtime = _silent_onnxruntime()
        options = runtime.SessionOptions()
        # A pool of the runtime's own would be slower on short texts, and lost in a forked child.
        options.intra_op_num_threads = 1
        model = _Graph(self._weights(), self._config, int8).serialised()
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class _Graph:
    """BERT, from summed embeddings on, in ONNX Runtime's fused operators."""

    def __init__(self, weights: dict[str, Any], config: dict[str, Any], int8: bool) -> None:
        with needs_extra("Embedding and reranking"):
            import numpy
            import onnx
        self._np, self._onnx = numpy, onnx
        self._weights, self._config, self._int8 = weights, config, int8
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def serialised(self) -> bytes:
        helper, float32 = self._onnx.helper, self._onnx.TensorProto.FLOAT
        output = helper.make_tensor_value_info(self._encoder("inputs"), float32, None)
        shape = [1, "tokens", self._config["hidden_size"]]
        inputs = helper.make_tensor_value_info("inputs", float32, shape)
        graph = helper.make_graph(self._nodes, "bert", [inputs], [output], self._constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
        return bytes(model.SerializeToString())

    def _encoder(self, x: str) -> str:
        layers, scores = self._config["num_hidden_layers"], "classifier.weight" in self._weights
        x = self._norm("LayerNormalization", "embeddings", x)
        for number in range(layers):
            name, keys = f"encoder.layer.{number}", x
            if scores and number == layers - 1:
                # The score is read off the first token, so the last layer computes no other.
                x = self._node("Gather", x, self._np.array([0]), axis=1)
            attended = self._node(
                "com.microsoft.MultiHeadAttention",
                self._linear(f"{name}.attention.self.query", x),
                self._linear(f"{name}.attention.self.key", keys),
                self._linear(f"{name}.attention.self.value", keys),
                num_heads=self._config["num_attention_heads"],
            )
            x = self._residual(f"{name}.attention.output", attended, x)
            wide = self._node("com.microsoft.Gelu", self._linear(f"{name}.intermediate.dense", x))
            x = self._residual(f"{name}.output", wide, x)
        if not scores:
            return x
        pooled = self._node("Tanh", self._float_linear("pooler.dense", x))
        return self._float_linear("classifier", pooled)

    def _residual(self, name: str, x: str, skipped: str) -> str:
        projected = self._linear(f"{name}.dense", x)
        return self._norm("com.microsoft.SkipLayerNormalization", name, projected, skipped)

    def _norm(self, operator: str, name: str, *inputs: str) -> str:
        scale, bias = self._parameters(f"{name}.LayerNorm")
        return self._node(operator, *inputs, scale, bias, epsilon=self._config["layer_norm_eps"])

    def _linear(self, name: str, x: str) -> str:
        if not self._int8:
            return self._float_linear(name, x)
        weight, bias = self._parameters(name)
        scales = abs(weight).max(axis=1).clip(min=1e-12) / _LARGEST_WEIGHT
        rounded = (weight.T / scales).round().astype("int8")
        return self._node("com.microsoft.DynamicQuantizeMatMul", x, rounded, scales, "", bias)

    def _float_linear(self, name: str, x: str) -> str:
        weight, bias = self._parameters(name)
        return self._node("Add", self._node("MatMul", x, weight.T), bias)

    def _parameters(self, name: str) -> tuple[Any, Any]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and give the name of its output. An input is such a name, or an array."""
        domain, _, kind = operator.rpartition(".")
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"node{len(self._nodes)}"
        node = self._onnx.helper.make_node(kind, names, [output], domain=domain, **attributes)
        self._nodes.append(node)
        return output

    def _constant(self, array: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name


@functools.cache
def _silent_onnxruntime() -> Any:
    """ONNX Runtime, or None if this process has its telemetry on for other code.

    It reports to Microsoft unless a variable is set at the moment when it is first imported.
    """
    chosen = os.environ.get(_NO_TELEMETRY)
    if chosen != "1" and (chosen is not None or "onnxruntime" in sys.modules):
        return None
    os.environ[_NO_TELEMETRY] = "1"
    try:
        with needs_extra("Embedding and reranking"):
            import onnxruntime
    finally:
        if chosen is None:
            del os.environ[_NO_TELEMETRY]
    return onnxruntime


def _on_cpu(device: str | None) -> bool:
    """Only torch can tell whether a GPU has room, and it takes seconds to import."""
    has_driver = shutil.which("nvidia-smi") or any(map(os.path.exists, _GPU_DEVICES))
    if device is None and has_driver:
        device = pick_device(import_torch("Embedding and reranking"))
    return device in (None, "cpu")


def _on_all_cores(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Plain threads, since an executor takes no work once the main thread has ended."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    waiting, results, errors = iter(enumerate(items)), dict[int, T](), list[Exception]()

    def work() -> None:
        try:
            for at, item in waiting:
                results[at] = function(item)
        except Exception as error:
            errors.append(error)

    count = min(int(asked) if asked.isdigit() else usable, len(items))
    helpers = [threading.Thread(target=work, daemon=True) for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [results[at] for at in range(len(items))]
