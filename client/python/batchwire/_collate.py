from collections.abc import Iterable
from typing import Any

from batchwire import _callables, _native, _options
from batchwire._batch import Batch
from batchwire._errors import CollateError
from batchwire._strategies import Stack, Strategy, compiled

_STACK = Stack()
_LIKE_TORCH, _ = compiled(Stack(sequences="transpose"))


def collate(
    samples: Iterable[Any],
    strategy: Strategy | _callables.Function = _STACK,
    metadata: Iterable[Any] | None = None,
    device: Any = "cpu",
    framework: _options.FrameworkName | None = None,
) -> Batch:
    """Collates samples in this process.

    Args:
        samples: Each is a sample, or a `Sample` with its metadata.
        metadata: A value for each sample, where they aren't `Sample`s.
        device: "cpu", "cuda" or one such as "cuda:1". Samples may be on the host, or there already.
        framework: Of the outputs. Unset, it mirrors the samples', with torch for NumPy on a GPU.

    Raises:
        CollateError: Naming the sample and the field.
    """
    if device != "cpu":
        device = _options.local_device(device)
    collator, functions = compiled(strategy)
    wanted = None if framework is None else _options.framework(framework, device)
    parts, attached = _native.collate(collator, samples, wanted, device)
    batch = Batch(*parts, attached)
    if metadata is not None:
        if attached is not None:
            raise CollateError(
                "metadata is given both in Samples and by metadata=; use one of them"
            )
        batch._metadata = list(metadata)
        if len(batch.metadata) != batch.num_samples:
            raise CollateError(
                f"got {batch.num_samples} samples, but {len(batch.metadata)} metadata values; "
                "give one for each"
            )
    return _callables.finish(batch, functions, device) if functions else batch


def default_collate(samples: Iterable[Any]) -> Any:
    """A drop-in replacement for `torch.utils.data.default_collate`, on the samples' device."""
    return _native.collate(_LIKE_TORCH, samples, _native.Framework.torch)[0][0]
