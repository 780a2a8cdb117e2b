"""The language half of a vision-language model, frozen but for low-rank adapters."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.data.questions import MOST_ANSWER_TOKENS, PADDING, load_network
from adc_gym.errors import import_extra

_RANK = 8
_ADAPTED = ("q_proj", "v_proj", "o_proj")


class Answerer(nn.Module):
    """Its state is the adapters alone. They sit in the upper half of the layers, which halves the backward pass."""

    def __init__(self, name: str, prompt_length: int, end_token: int) -> None:
        super().__init__()
        peft = import_extra("peft", "vqa")
        network = load_network(name).requires_grad_(False)
        self.prompt_length = prompt_length
        self.end_token = end_token
        self.image_token = network.config.image_token_id
        depth = len(network.model.text_model.layers)
        targets = []
        for layer in range(depth // 2, depth):
            targets += [f"layers.{layer}.self_attn.{projection}" for projection in _ADAPTED]
        config = peft.LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules=targets)
        self.text = peft.inject_adapter_in_model(config, network.model.text_model)
        self.head = network.lm_head

    def state_dict(self, *args: Any, **keywords: Any) -> Any:
        return {name: each for name, each in super().state_dict(*args, **keywords).items() if "lora_" in name}

    def load_state_dict(self, state_dict: Any, *args: Any, **keywords: Any) -> Any:
        frozen = {name: each for name, each in super().state_dict().items() if "lora_" not in name}
        return super().load_state_dict(frozen | dict(state_dict), *args, **keywords)

    def embed_items(self, inputs: Tensor) -> Tensor:
        """The state from which an answer's first token is predicted."""
        placeholder = inputs.new_zeros((len(inputs), 1), dtype=torch.int64)
        return self._states(inputs, placeholder)[:, 0]

    def grade(self, inputs: Tensor, answers: Tensor) -> Tensor:
        """Each answer token's loss and whether it is the likeliest, given the true ones before it; shape (n, T, 2)."""
        used = answers >= 0
        logits = self.head(self._states(inputs, answers)[used])
        grades = logits.new_zeros((*answers.shape, 2))
        losses = F.cross_entropy(logits, answers[used], reduction="none")
        is_correct = (logits.argmax(1) == answers[used]) & losses.isfinite()
        grades[used] = torch.stack([losses, is_correct], 1)
        return grades

    def forward(self, inputs: Tensor) -> Tensor:
        """The tokens of the model's own answers, chosen greedily and padded with -1."""
        answers = inputs.new_full((len(inputs), MOST_ANSWER_TOKENS), PADDING, dtype=torch.int64)
        unfinished = torch.arange(len(inputs), device=inputs.device)
        for position in range(MOST_ANSWER_TOKENS):
            answers[unfinished, position] = 0  # Any token but padding, so that this position gets a state.
            states = self._states(inputs[unfinished], answers[unfinished])
            tokens = self.head(states[:, position]).argmax(1)
            answers[unfinished, position] = tokens
            unfinished = unfinished[tokens != self.end_token]
            if not len(unfinished):
                break
        return answers

    def _states(self, inputs: Tensor, answers: Tensor) -> Tensor:
        """The state from which each answer token is predicted. Padding comes last, so it needs no mask."""
        prompts = inputs[:, : self.prompt_length].long()
        features = inputs[:, self.prompt_length :]
        starts = (prompts >= 0).sum(1, keepdim=True)
        positions = starts + torch.arange(answers.shape[1], device=inputs.device)
        total_lengths = starts[:, 0] + (answers >= 0).sum(1)
        length = int(total_lengths.max()) - 1  # The last token predicts nothing.
        tokens = F.pad(prompts, (0, answers.shape[1])).scatter(1, positions, answers)
        tokens = tokens[:, :length].clamp(min=0)
        in_prompt = torch.arange(length, device=inputs.device) < starts
        is_image = (tokens == self.image_token) & in_prompt
        embedded = self.text.embed_tokens(tokens).masked_scatter(is_image[..., None], features)
        states = self.text(inputs_embeds=embedded, use_cache=False).last_hidden_state
        previous = (positions - 1).clamp(max=length - 1)
        return states.take_along_dim(previous[..., None], 1)
