"""A stage made ready to train: which tensors learn, and their names in a checkpoint."""

from itertools import chain

import torch
from torch import nn

from h2ce.api.errors import ModelError
from h2ce.engines.torch import TorchEngine
from h2ce.models.checkpoint import Config
from h2ce.models.encoder import SHARING_AN_INPUT
from h2ce.models.lora import adapter_rank, merge_adapters, without_adapters
from h2ce.models.scorer import Scorer
from h2ce.models.weights import Weights
from h2ce.pipeline.layout import Stage
from h2ce.train.recipe import Recipe


class Trainable:
    def __init__(
        self, config: Config, stage: Stage, start: Weights, recipe: Recipe, device: torch.device
    ) -> None:
        rank = recipe.lora_rank
        if rank and adapter_rank(start) not in (None, rank):
            raise ModelError(
                f"the model has adapters of rank {adapter_rank(start)}, and training continues "
                "them: give that as --lora-rank, or leave it out to train every weight"
            )
        weights = without_adapters(start) if rank else merge_adapters(start)
        self.scorer = Scorer.from_weights(
            config.encoder_of(stage), len(config.format.channels), stage.sides, weights
        )
        if stage is Stage.SCREEN:
            # Moving the words that it meets would part them from the many that it does not.
            self.scorer.encoder.tokens.requires_grad_(False)
        if rank:
            torch.manual_seed(recipe.seed)
            _add_adapters(self.scorer, rank)
            if recipe.mixed_precision:
                _freeze_in_bf16(self.scorer)
        self.scorer.to(device)
        for module in self.scorer.modules():
            if isinstance(module, nn.Dropout):
                module.p = recipe.dropout

        self.engine = TorchEngine(self.scorer, recipe.mixed_precision)
        self.parameters = {
            name.removesuffix(".default.weight"): parameter  # peft's name for a sole adapter
            for name, parameter in self.scorer.named_parameters()
            if parameter.requires_grad
        }
        given = start if rank else weights
        for name, parameter in self.parameters.items():
            # A copy, since the given tensors may be another stage's too.
            parameter.data = given.get(name, parameter.data).to(device, copy=True)

    def learned(self) -> Weights:
        """A copy, which further training leaves alone."""
        return {name: each.detach().to("cpu", copy=True) for name, each in self.parameters.items()}

    def load(self, learned: Weights) -> None:
        for name, parameter in self.parameters.items():
            parameter.data.copy_(learned[name])


def _add_adapters(scorer: Scorer, rank: int) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    # Alpha equals the rank, so that merging needs no scale.
    lora = LoraConfig(r=rank, lora_alpha=rank, target_modules=[*chain(*SHARING_AN_INPUT)])
    inject_adapter_in_model(lora, scorer.encoder)
    scorer.encoder.types.requires_grad_()


def _freeze_in_bf16(scorer: Scorer) -> None:
    """Saves casting the frozen matrices in every pass, and the adapters' inputs there and back."""
    from peft.tuners.lora import Linear

    for module in scorer.modules():
        if isinstance(module, Linear):
            module.get_base_layer().bfloat16()
            module.cast_input_dtype_enabled = False
