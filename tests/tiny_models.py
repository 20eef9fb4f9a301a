"""Small cross-encoders with seeded random weights, saved as transformers saves them."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
WORDS = "cafe bar pharmacy best nearest street reviews away walk drive short many some good great"
MODERN_BERT = dict.fromkeys(["bos_token_id", "cls_token_id", "eos_token_id", "sep_token_id"], 0) | {
    "num_hidden_layers": 5,
    "local_attention": 16,
    "rope_parameters": {  # Not the defaults, which would hide it if they were ignored.
        "full_attention": {"rope_type": "default", "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}


def tiny_tokenizer():
    """Built as XLM-R's is: a Unigram model that lists its special tokens among its pieces."""
    pieces = [(token, 0.0) for token in SPECIAL]
    pieces += [(f"▁{word}", -2.0) for word in WORDS.split()]
    pieces += [(letter, -5.0) for letter in "▁" + string.printable[:94]]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=3))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def save_tiny(folder, kind="XLMRobertaForSequenceClassification", **overrides):
    tokenizer = tiny_tokenizer()
    model_class = getattr(transformers, kind)
    settings = {
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "max_position_embeddings": 258,
        "num_labels": 1,
        "pad_token_id": 1,
        "initializer_range": 0.2,  # The usual 0.02 would give every text nearly the same logit.
    }
    torch.manual_seed(0)
    model_class(model_class.config_class(**settings | overrides)).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", model_max_length=256
    ).save_pretrained(folder)
    return folder
