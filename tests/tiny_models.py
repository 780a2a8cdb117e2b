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


def save_detector(folder, family, classes):
    """`family` is `Detr`, whose classes share a softmax, `ConditionalDetr`, with a sigmoid for each, or `Yolos`."""
    import transformers

    if family == "Yolos":
        sizes = TINY | {"image_size": [32, 32], "num_detection_tokens": 6}
    else:
        backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
        part = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
        sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in part.items()}
        sizes |= {"backbone_config": backbone, "d_model": WIDTH, "num_queries": 6, "init_std": 0.3}
    config = getattr(transformers, f"{family}Config")(id2label=dict(enumerate(classes)), **sizes)
    torch.manual_seed(0)
    getattr(transformers, f"{family}ForObjectDetection")(config).save_pretrained(folder)
    getattr(transformers, f"{family}ImageProcessor")(image_mean=[0.2, 0.4, 0.6]).save_pretrained(folder)
    return str(folder)
