"""Pretrained encoders in miniature, with random weights."""

from string import ascii_lowercase

import torch

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "very", "film", "dog", "red", "fox"]
WORDS += [*ascii_lowercase, *(f"##{letter}" for letter in ascii_lowercase)]
WIDTH = 24
TINY = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def save_tokenizer(folder):
    from transformers import BertTokenizer

    BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}).save_pretrained(folder)


def save_sentence_model(folder, seed):
    from transformers import BertConfig, BertModel

    torch.manual_seed(seed)
    BertModel(BertConfig(vocab_size=len(WORDS), **TINY)).save_pretrained(folder)
    save_tokenizer(folder)
    return str(folder)


def save_image_text_model(folder, family):
    import transformers

    text = TINY | {"vocab_size": len(WORDS), "max_position_embeddings": 16, "eos_token_id": WORDS.index("[SEP]")}
    vision = TINY | {"image_size": 32, "patch_size": 8}
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=vision, projection_dim=WIDTH)
    torch.manual_seed(0)
    getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
    sizes = {"size": {"height": 32, "width": 32}}
    if family == "CLIP":
        sizes = {"size": {"shortest_edge": 32}, "crop_size": 32}
    getattr(transformers, f"{family}ImageProcessor")(**sizes).save_pretrained(folder)
    save_tokenizer(folder)
    return str(folder)
