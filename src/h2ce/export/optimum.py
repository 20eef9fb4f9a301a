"""Export a cross-encoder that our encoder does not cover, through Hugging Face Optimum.

Its graph knows nothing of segments, so each row holds one sequence. A few nodes in front give it
the same tensors as every other stage.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.helper import make_node, make_tensor_value_info, np_dtype_to_tensor_dtype

from h2ce.api.errors import ModelError
from h2ce.api.target import CPU, Target
from h2ce.engines.onnxruntime import onnx_engine
from h2ce.engines.parity import Parity, Reference
from h2ce.export.draft import write_repository
from h2ce.export.graph import quiet_exporter
from h2ce.models.checkpoint import TOKENIZER_FILE, text_settings
from h2ce.models.hub import Located
from h2ce.pipeline.arrays import Floats, as_tensors, run_starts
from h2ce.pipeline.formats.schema import Format
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pack import LOGITS, RowShape
from h2ce.pipeline.probe import probe_sequences
from h2ce.pipeline.sequences import Sequences
from h2ce.pipeline.vocabulary import Vocabulary
from h2ce.repository import REPOSITORY_VERSION, Manifest, engine_file, reference_file
from h2ce.storage.versioned import read_json
from h2ce.terminal.progress import console

_USUAL_POSITIONS = 512


def export_with_optimum(
    source: Located, format: Format | None, destination: Path, target: Target
) -> Manifest:
    if (target.engine, target.precision) != ("onnxruntime", "fp32"):
        raise ModelError(
            f"{source.name} goes through Optimum, which we take only to onnxruntime in fp32"
        )
    positions = read_json(source.folder / "config.json").get("max_position_embeddings")
    format, max_tokens, preparation = text_settings(source, format, positions or _USUAL_POSITIONS)
    try:
        model = _load(source.folder)
    except (ModelError, OSError, ValueError, RuntimeError) as error:
        raise ModelError(f"cannot use {source.name}: {str(error).splitlines()[0]}") from None
    vocabulary = Vocabulary(source.folder / TOKENIZER_FILE)
    layout = Layout(
        (Stage.POINTWISE,), vocabulary.template, max_tokens, len(format.channels), packed=False
    )
    typed = vocabulary.has_token_types and getattr(model.config, "type_vocab_size", 0) > 1

    def write_stage(stage: Stage, folder: Path) -> Parity:
        console.print(f"Exporting {source.name} through Optimum ...")
        shape, path = layout.row_shape(stage), folder / engine_file(stage, target.engine)
        probe = probe_sequences(layout, stage, vocabulary.size)
        reference = Reference(probe, _score_in_turn(model, probe, typed))
        graph = _behind_our_tensors(_optimum_graph(model), shape, typed)
        onnx.save(graph, path, save_as_external_data=True, location=f"{path.name}.data")
        reference.save(folder / reference_file(stage), shape)
        return Parity(reference.check(onnx_engine(path, shape, CPU), "fp32", "Optimum's graph"))

    manifest = Manifest(REPOSITORY_VERSION, source.label, target, layout, format, preparation)
    return write_repository(destination, manifest, source.folder / TOKENIZER_FILE, write_stage)


def _load(folder: Path) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder,
        trust_remote_code=False,
        use_safetensors=True,
        output_loading_info=True,
        attn_implementation="eager",
        dtype=torch.float32,
        **_rotary_settings(read_json(folder / "config.json")),
    )
    if missing := loading["missing_keys"]:
        raise ModelError(f"it is not a cross-encoder: it lacks {min(missing)}")
    if (classes := model.config.num_labels) != 1:
        raise ModelError(f"it is a classifier with {classes} outputs, and a reranker has one")
    return model.eval()


def _rotary_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Optimum's transformers 4 would ignore the ones that 5 saves, and use its defaults."""
    if (saved := config.get("rope_parameters")) is None:
        return {}
    kinds = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
    every = config.get("global_attn_every_n_layers", 3)
    usual_layers = [list(kinds)[i % every > 0] for i in range(config["num_hidden_layers"])]
    if (
        config["model_type"] != "modernbert"
        or config.get("layer_types", usual_layers) != usual_layers
        or any(saved[kind]["rope_type"] != "default" for kind in kinds)
    ):
        raise ModelError("transformers 5 saved it with settings that Optimum cannot read")
    return {older_name: saved[kind]["rope_theta"] for kind, older_name in kinds.items()}


@torch.no_grad()
def _score_in_turn(model: Any, sequences: Sequences, typed: bool) -> Floats:
    names = ["input_ids", "token_type_ids"][: 1 + typed]
    tokens = np.stack([sequences.token_ids, sequences.token_types])
    logits = [
        model(**dict(zip(names, torch.tensor(own[:, None]).long(), strict=False))).logits.item()
        for own in np.split(tokens, run_starts(sequences.lengths)[1:], axis=1)
    ]
    return np.array(logits, np.float32)


def _optimum_graph(model: Any) -> onnx.ModelProto:
    from optimum.exporters.onnx import onnx_export_from_model

    with tempfile.TemporaryDirectory(prefix="h2ce-") as folder, quiet_exporter():
        try:
            onnx_export_from_model(model, folder, task="text-classification", do_validation=False)
        except (KeyError, ValueError) as error:
            raise ModelError(f"Optimum cannot export it: {str(error).splitlines()[0]}") from None
        return onnx.load(Path(folder, "model.onnx"))


def _behind_our_tensors(model: onnx.ModelProto, shape: RowShape, typed: bool) -> onnx.ModelProto:
    """Width stays dynamic, so that an engine may trim the padding."""
    graph, int64 = model.graph, onnx.TensorProto.INT64
    feeds = {
        "input_ids": [make_node("Cast", ["TOKEN_IDS"], ["input_ids"], to=int64)],
        # With one sequence in a row, its segment is 1 and the padding's is 0.
        "attention_mask": [make_node("Cast", ["SEGMENTS"], ["attention_mask"], to=int64)],
        "token_type_ids": [
            make_node("Cast", ["TOKEN_TYPES"], ["token_type_ids"], to=int64)
            if typed
            else make_node("Sub", ["input_ids", "input_ids"], ["token_type_ids"])
        ],
    }
    theirs = {value.name for value in graph.input}
    nodes = [node for name in feeds if name in theirs for node in feeds[name]]
    nodes += [*graph.node, make_node("Identity", ["logits"], [LOGITS])]
    for field in ("node", "input", "output"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    for name, array in as_tensors(shape.padding(0)).items():
        dims = ["width"] if array.shape[1:] == (shape.width,) else array.shape[1:]
        kind = np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(make_tensor_value_info(name, kind, ["rows", *dims]))
    graph.output.append(make_tensor_value_info(LOGITS, onnx.TensorProto.FLOAT, ["rows", 1]))
    return model
