"""Execution providers, of which this module has the CPU's."""

import warnings
from collections.abc import Mapping, Sequence

CPU = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, object]]] | None
ProviderOptions = Sequence[Mapping[str, object]] | None


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def check_providers(providers: Providers, options: ProviderOptions) -> None:
    """Warn of each provider that is absent. The CPU's options only tune ONNX Runtime's allocator."""
    if isinstance(providers, str):
        providers = [providers]
    if providers is not None and options is not None and len(providers) != len(options):
        raise ValueError("'providers' and 'provider_options' must have the same length")
    for provider in providers or ():
        name = provider[0] if isinstance(provider, tuple) and len(provider) == 2 else provider
        if not isinstance(name, str):
            raise ValueError(f"a provider is a name, or a name and a dict of options, not {provider!r}")
        if name != CPU:
            warnings.warn(f"the provider '{name}' is not available, so {CPU} takes its place", stacklevel=3)
