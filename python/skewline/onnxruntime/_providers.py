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
    """Warn of each provider that is absent. The CPU's options only tune ONNX Runtime's allocator.

    Malformed ones get a warning too, since ONNX Runtime then goes on with the CPU, and programs rely on that.
    """
    if isinstance(providers, str):
        providers = [providers]
    if providers is not None and options is not None and len(providers) != len(options):
        warnings.warn("'providers' and 'provider_options' should have the same length", stacklevel=3)
    for provider in providers or ():
        name = provider[0] if isinstance(provider, tuple) and len(provider) == 2 else provider
        if not isinstance(name, str):
            warnings.warn(
                f"a provider is a name, or a tuple of a name and options, not {provider!r}", stacklevel=3
            )
        elif name != CPU:
            warnings.warn(f"the provider '{name}' is not available, so {CPU} takes its place", stacklevel=3)
