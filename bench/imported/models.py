"""The PyTorch models that the ONNX scripts export, each with its published weights."""

import logging
import warnings
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

Inputs = dict[str, Tensor]


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(before, after, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(after))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(images)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class VoiceEncoder(nn.Module):
    """The layers of Resemblyzer's speaker encoder: three of LSTM over 40 mel channels."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(40, 256, 3, batch_first=True)
        self.linear = nn.Linear(256, 256)

    def forward(self, mels: Tensor) -> Tensor:
        _, (hidden, _) = self.lstm(mels)
        return self.linear(hidden[-1])


class Translator(nn.Module):
    """T5 from token ids to logits, with no cache."""

    def __init__(self) -> None:
        from transformers import T5ForConditionalGeneration

        super().__init__()
        self.t5 = T5ForConditionalGeneration.from_pretrained(
            "google-t5/t5-small", attn_implementation="eager"
        )

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.t5(input_ids=source, decoder_input_ids=target, use_cache=False).logits


def resnet18() -> tuple[nn.Module, Inputs]:
    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model, {"images": torch.randn(2, 3, 224, 224)}


def lstm() -> tuple[nn.Module, Inputs]:
    path = str(distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt"))
    weights = torch.load(path, map_location="cpu", weights_only=True)["model_state"]
    model = VoiceEncoder()
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    return model, {"mels": torch.rand(4, 40, 40) * 0.1}


def t5_small() -> tuple[nn.Module, Inputs]:
    return Translator(), {name: torch.randint(32000, (2, 16)) for name in ("source", "target")}


MODELS: dict[str, Callable[[], tuple[nn.Module, Inputs]]] = {
    "resnet18": resnet18,
    "lstm": lstm,
    "t5-small": t5_small,
}


# For each of PyTorch's exporters, what keeps the parameters' names, and batch norm, intact.
EXPORTERS = {
    "dynamo": {"optimize": False},
    "script": {"dynamo": False, "do_constant_folding": False, "keep_initializers_as_inputs": True},
}


def export(model: nn.Module, inputs: Inputs, path: Path, exporter: str = "dynamo") -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            verbose=False,
            **EXPORTERS[exporter],
        )


def loss_of(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
