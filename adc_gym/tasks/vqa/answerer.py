"""The language half of a vision-language model, frozen but for low-rank adapters."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.data.questions import MOST_ANSWER_TOKENS, load_network
from adc_gym.errors import import_extra

_RANK = 8


class Answerer(nn.Module):
    """Its state is the adapters alone. They sit in the upper half of the layers, which halves the backward pass."""

    def __init__(self, name: str, prompt_length: int, end_token: int) -> None:
        super().__init__()
        peft, network = import_extra("peft", "vqa"), load_network(name).requires_grad_(False)
        self.prompt_length, self.end_token, self.image_token = prompt_length, end_token, network.config.image_token_id
        depth = len(network.model.text_model.layers)
        targets = [f"layers.{layer}.self_attn.{kind}_proj" for layer in range(depth // 2, depth) for kind in "qvo"]
        config = peft.LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules=targets)
        self.text, self.head = peft.inject_adapter_in_model(config, network.model.text_model), network.lm_head

    def state_dict(self, *args: Any, **keywords: Any) -> Any:
        return {name: each for name, each in super().state_dict(*args, **keywords).items() if "lora_" in name}

    def load_state_dict(self, state_dict: Any, *args: Any, **keywords: Any) -> Any:
        frozen = {name: each for name, each in super().state_dict().items() if "lora_" not in name}
        return super().load_state_dict(frozen | dict(state_dict), *args, **keywords)

    def embed_items(self, inputs: Tensor) -> Tensor:
        return self._states(inputs, inputs.new_zeros((len(inputs), 1), dtype=torch.int64))[:, 0]

    def grade(self, inputs: Tensor, answers: Tensor) -> Tensor:
        """Each answer token's loss and whether it is the likeliest, given the true ones before it; shape (n, T, 2)."""
        used = answers >= 0
        logits = self.head(self._states(inputs, answers)[used])
        grades = logits.new_zeros((*answers.shape, 2))
        losses = F.cross_entropy(logits, answers[used], reduction="none")
        grades[used] = torch.stack([losses, (logits.argmax(1) == answers[used]) & losses.isfinite()], 1)
        return grades

    def forward(self, inputs: Tensor) -> Tensor:
        """The tokens of the model's own answers, chosen greedily and padded with -1."""
        answers = inputs.new_full((len(inputs), MOST_ANSWER_TOKENS), -1, dtype=torch.int64)
        going = torch.arange(len(inputs), device=inputs.device)
        for place in range(MOST_ANSWER_TOKENS):
            answers[going, place] = 0
            answers[going, place] = self.head(self._states(inputs[going], answers[going])[:, place]).argmax(1)
            if not len(going := going[answers[going, place] != self.end_token]):
                break
        return answers

    def _states(self, inputs: Tensor, answers: Tensor) -> Tensor:
        """The state from which each answer token is predicted. Padding comes last, so it needs no mask."""
        prompts, features = inputs[:, : self.prompt_length].long(), inputs[:, self.prompt_length :]
        starts = (prompts >= 0).sum(1, keepdim=True)
        places = starts + torch.arange(answers.shape[1], device=inputs.device)
        length = int((starts[:, 0] + (answers >= 0).sum(1)).max()) - 1
        tokens = F.pad(prompts, (0, answers.shape[1])).scatter(1, places, answers)[:, :length].clamp(min=0)
        is_image = (tokens == self.image_token) & (torch.arange(length, device=inputs.device) < starts)
        embedded = self.text.embed_tokens(tokens).masked_scatter(is_image[..., None], features)
        states = self.text(inputs_embeds=embedded, use_cache=False).last_hidden_state
        return states.take_along_dim((places - 1).clamp(max=length - 1)[..., None], 1)
