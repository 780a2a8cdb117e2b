import json
import re

import tokenizers
import torch
import transformers
from PIL import Image

SPECIAL = ["[UNK]", "<|im_start|>", "<fake_token_around_image>", "<global-img>", "<image>", "<end_of_utterance>"]
WORDS = SPECIAL + re.findall(r"\S+", "User Assistant : is it dark how many what colour yes no 2 deep black white")


def write_vqa(root):
    """A tiny model of SmolVLM's architecture, and VQAv2 files whose answers depend on the image."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.add_special_tokens(SPECIAL)
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(root / "model")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "initializer_range": 0.2}
    text = sizes | {"model_type": "llama", "vocab_size": len(WORDS), "num_hidden_layers": 2}
    vision = sizes | {"image_size": 16, "patch_size": 4, "num_hidden_layers": 1}
    config = transformers.Idefics3Config(text_config=text, vision_config=vision, image_token_id=4, pad_token_id=0)
    torch.manual_seed(0)
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(root / "model")

    (root / "vqav2/train2014").mkdir(parents=True)
    questions, answers = [], []
    for image in range(30):
        dark = image % 2
        Image.new("RGB", (20, 12), "black" if dark else "white").save(
            root / f"vqav2/train2014/COCO_train2014_{image:012d}.jpg"
        )
        for kind, question, answer in [
            ("yes/no", "is it dark", "yes" if dark else "no"),
            ("number", "how many", "2"),
            ("other", "what colour is it", "deep black" if dark else "white"),
        ]:
            ids = {"image_id": image, "question_id": len(questions) + 100}
            questions.append(ids | {"question": question})
            answers.append(ids | {"answer_type": kind, "multiple_choice_answer": answer})
    (root / "vqav2/v2_OpenEnded_mscoco_train2014_questions.json").write_text(json.dumps({"questions": questions[::-1]}))
    (root / "vqav2/v2_mscoco_train2014_annotations.json").write_text(json.dumps({"annotations": answers}))
