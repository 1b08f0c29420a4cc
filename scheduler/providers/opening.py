"""From a provider's settings to the provider."""

from typing import Any

from ..model.provisioning import Elastic, Local, Slurm
from .local import LocalProvider
from .provider import Provider, ProviderError, Site
from .slurm import SlurmProvider


def open_provider(site: Site, scope: Elastic) -> Provider[Any]:
    if isinstance(scope, Local):
        return LocalProvider(site, scope)
    if isinstance(scope, Slurm):
        return SlurmProvider(site, scope)
    try:
        from .kubernetes import KubernetesProvider
    except ModuleNotFoundError:
        raise ProviderError("the server lacks the extra: pip install '.[kubernetes]'") from None
    return KubernetesProvider(site, scope)
