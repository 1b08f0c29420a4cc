"""From a provider's settings to the provider."""

from typing import Any

from ..model.provisioning import Command, Ec2, Elastic, Local, Slurm
from .command import CommandProvider
from .local import LocalProvider
from .provider import Provider, ProviderError, Site
from .slurm import SlurmProvider


def open_provider(site: Site, scope: Elastic) -> Provider[Any]:
    if isinstance(scope, Local):
        return LocalProvider(site, scope)
    if isinstance(scope, Slurm):
        return SlurmProvider(site, scope)
    if isinstance(scope, Command):
        return CommandProvider(site, scope)
    try:
        if isinstance(scope, Ec2):
            from .ec2 import Ec2Provider

            return Ec2Provider(site, scope)
        from .kubernetes import KubernetesProvider
    except ModuleNotFoundError:
        extra = scope.__struct_config__.tag
        raise ProviderError(f"the server lacks the extra: pip install '.[{extra}]'") from None
    return KubernetesProvider(site, scope)
