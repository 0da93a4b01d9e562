"""The real models and inputs. None ships with this package."""

import array
import importlib.util
import json
import sys
import wave
from pathlib import Path

import torch

RECORDING = Path(
    "/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0870.wav"
)
SAMPLE_RATE = 16000


class UnavailableError(Exception):
    """Something could not be found or fetched; the message says what, and how to get it."""


def _package_folder(module: str, install: str) -> Path:
    """Find a package without importing it."""
    spec = importlib.util.find_spec(module)
    if spec is None or not spec.submodule_search_locations:
        raise UnavailableError(f"{module} is not installed (pip install {install})")
    return Path(spec.submodule_search_locations[0])


def _download(repository: str, name: str) -> Path:
    _package_folder("huggingface_hub", "huggingface_hub")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    print(f"  downloading {name} of {repository}", file=sys.stderr, flush=True)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # The client's errors have no common base.
        raise UnavailableError(
            f"could not fetch {name} of {repository} from huggingface.co ({type(error).__name__})"
        ) from error


def silero_vad_file() -> Path:
    return _package_folder("silero_vad", "--no-deps silero-vad") / "data" / "silero_vad.jit"


def recording() -> torch.Tensor:
    """Seven seconds of a LibriVox reading of Jane Austen, as floats."""
    if not RECORDING.exists():
        raise UnavailableError(f"{RECORDING} is missing (apt install pocketsphinx-testdata)")
    with wave.open(str(RECORDING)) as file:
        samples = array.array("h", file.readframes(file.getnframes()))
    return torch.tensor(samples) / 32768


def resnet_weights(depth: int) -> dict[str, torch.Tensor]:
    _package_folder("safetensors", "safetensors")
    from safetensors.torch import load_file

    return load_file(_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))


def smollm2_folder() -> Path:
    _package_folder("transformers", "transformers")
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    for name in ("config", "generation_config", "tokenizer", "tokenizer_config"):
        _download(repository, f"{name}.json")
    return _download(repository, "model.safetensors").parent


def imagenet_labels() -> list[str]:
    """ResNet-18's repository has none, so they come from another ImageNet model's."""
    labels = json.loads(_download("microsoft/resnet-50", "config.json").read_bytes())["id2label"]
    return [labels[str(index)].partition(",")[0] for index in range(len(labels))]


def photo(name: str = "coffee.png") -> torch.Tensor:
    """One of scikit-image's samples, prepared as ImageNet models expect."""
    path = _package_folder("skimage", "scikit-image") / "data" / name
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        square = ImageOps.fit(image.convert("RGB"), (224, 224), Image.Resampling.BICUBIC)
    pixels = torch.frombuffer(bytearray(square.tobytes()), dtype=torch.uint8).view(1, 224, 224, 3)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    scaled: torch.Tensor = (pixels / 255 - mean) / deviation
    return scaled.permute(0, 3, 1, 2).contiguous()
