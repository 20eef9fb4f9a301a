"""An XLM-R cross-encoder for llama.cpp, whose packages come without its own converter.

python to_gguf.py MODEL OUTPUT fp32|int8
"""

import base64
import json
import sys
from importlib import import_module
from typing import Any

gguf, transformers = map(import_module, ("gguf", "transformers"))


def write_vocabulary(writer: Any, tokenizer: Any) -> None:
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    pieces, scores = zip(*spec["model"]["vocab"], strict=True)
    kinds = dict.fromkeys(tokenizer.all_special_tokens, gguf.TokenType.CONTROL)
    kinds[tokenizer.unk_token] = gguf.TokenType.UNKNOWN
    normalizers = spec["normalizer"].get("normalizers", [spec["normalizer"]])
    [characters] = (
        each["precompiled_charsmap"] for each in normalizers if each["type"] == "Precompiled"
    )
    writer.add_tokenizer_model("t5")  # Its name for any Unigram model.
    writer.add_token_list(pieces)
    writer.add_token_scores(scores)
    writer.add_token_types([kinds.get(each, gguf.TokenType.NORMAL) for each in pieces])
    writer.add_precompiled_charsmap(base64.b64decode(characters))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_token_type_count(1)
    for token in ("bos", "eos", "sep", "unk", "pad"):
        getattr(writer, f"add_{token}_token_id")(getattr(tokenizer, f"{token}_token_id"))
    for token in ("bos", "eos", "sep"):
        getattr(writer, f"add_add_{token}_token")(True)


def main(model: str, output: str, precision: str) -> None:
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model)
    config, writer = network.config, gguf.GGUFWriter(output, "bert")
    first_position = config.pad_token_id + 1
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings - first_position)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_eps(config.layer_norm_eps)
    writer.add_causal_attention(False)
    write_vocabulary(writer, transformers.AutoTokenizer.from_pretrained(model))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config.num_hidden_layers)
    for key, parameter in network.named_parameters():
        name = names.get_name(key.removeprefix("roberta."), try_suffixes=(".weight", ".bias"))
        array = parameter.detach().numpy()[first_position if "position" in key else 0 :]
        in_8_bits = precision == "int8" and array.ndim == 2 and name.startswith("blk.")
        kind = gguf.GGMLQuantizationType["Q8_0" if in_8_bits else "F32"]
        writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


if __name__ == "__main__":
    main(*sys.argv[1:])
