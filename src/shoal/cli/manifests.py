"""shoal manifests"""

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from functools import cache, partial
from typing import Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"


class PolicyVersion(StrEnum):
    V1ALPHA1 = "v1alpha1"
    V1BETA1 = "v1beta1"
    V1 = "v1"


def manifests(
    file: options.OperatorFile,
    image: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="An image with shoal on its PATH and FILE or its package in its working directory. "
            "Default: a name that cannot be pulled.",
        ),
    ] = None,
    replicas: Annotated[int, typer.Option(min=0, max=256, metavar="N", help="How many pods.")] = 3,
    membership: options.MembershipFlag = None,
    filter: options.FilterFlag = None,
    watch_namespace: options.WatchNamespaces = None,
    grace: options.Grace = "25s",
    admission: Annotated[
        bool, typer.Option("--admission", help="Add policies that set the bucket label at admission.")
    ] = False,
    admission_version: Annotated[
        PolicyVersion | None,
        typer.Option(help="The policies' API version. Default: the cluster's, or with no cluster v1."),
    ] = None,
    webhook_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Reach the admission handlers here, instead of through a Service."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PART,...", help="Print only these: crds, rbac, workload, policies, webhooks."),
    ] = None,
    dockerfile: Annotated[
        bool, typer.Option("--dockerfile", help="Print a Dockerfile for the operator instead.")
    ] = False,
    all_crds: Annotated[
        bool,
        typer.Option(
            "--all-crds", help="Also print CRDs for classes outside the groups that the operator reconciles."
        ),
    ] = False,
    replace_crd: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Print this CRD even over someone else's, or with other versions. May be repeated.",
        ),
    ] = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Ask no cluster, and print the CRDs unchecked.")
    ] = False,
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the objects.")] = Format.YAML,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Annotated[
        str | None,
        options.namespace_flag(
            "Where the operator runs. Default: the context's if one is named, else default."
        ),
    ] = None,
) -> None:
    """Print the CRDs, roles and workload that run an operator. CRDs are checked against the cluster.

    It runs FILE to read the declarations. The check needs get on customresourcedefinitions. --membership, --filter,
    --watch-namespace and --grace go into the pods' command, and decide the roles.

    Unless --kubeconfig or --context names a cluster to ask, a name such as sites.example.com is taken to be a
    namespaced kind with a status, and a class's plural is guessed. A wrong guess makes roles that match nothing,
    so each guess is printed on standard error.
    """
    import msgspec

    from shoal.kube.config.kubeconfig import load_config
    from shoal.kube.documents import dump_documents
    from shoal.manifests.catalog import Catalog
    from shoal.manifests.crds import defined
    from shoal.manifests.definitions import CrdOptions
    from shoal.manifests.dockerfile import dockerfile_for
    from shoal.manifests.install import Install
    from shoal.manifests.render import render
    from shoal.names import check_name
    from shoal.runtime.admission.configurations import check_url
    from shoal.runtime.api.kinds import resource_classes
    from shoal.runtime.api.loader import load_operator
    from shoal.runtime.api.location import in_an_image
    from shoal.runtime.settings import Settings, chosen_filter

    deployed_as = in_an_image(file)
    with redirect_stdout(sys.stderr):  # What the file prints must not end up among the objects.
        operator = load_operator(file)
    if dockerfile:
        print(dockerfile_for(file, partial(print, "shoal:", file=sys.stderr)), end="")
        return
    watched = [check_name("--watch-namespace", name) for name in watch_namespace or ()]
    flags = {"membership": membership and membership.value, "filter": filter and filter.value}
    settings = msgspec.convert({"file": file, "identity": "", "watch_namespaces": watched, **flags}, Settings)
    parts = [part.strip() for text in only or () for part in text.split(",")]
    named = bool(kubeconfig or context)
    if named and offline:
        raise InputError("--offline asks no cluster: leave it out, or leave out --kubeconfig and --context")
    config = cache(partial(load_config, kubeconfig, context))
    catalog = Catalog(operator, None if offline else config, ask_first=named)

    version = admission_version and admission_version.value
    if not version and (admission or "policies" in parts):
        version = catalog.policy_version()
    install = Install(
        operator=operator.name,
        file=deployed_as,
        namespace=check_name("--namespace", namespace or (config().namespace if named else "default")),
        sharding=settings.sharding(operator),
        filter=chosen_filter(settings, operator),
        # A likely name could pull a stranger's image, and run it with these roles.
        image=image or f"registry.invalid/{operator.name}",
        replicas=replicas,
        grace_seconds=options.duration("--grace", grace),
        policy_version=version,
        webhook_url=webhook_url and check_url(webhook_url),
    )
    notes: list[str] = []
    crds = CrdOptions(resource_classes(), all_crds, replace_crd or (), offline)
    objects = render(operator, install, catalog, parts, crds, notes.append)
    if output == Format.JSON:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}, indent=2))
    else:
        print(dump_documents(list(objects)), end="")
    if not image and (not parts or "workload" in parts):
        notes.append("the pods will not start until --image names your image")
    own = defined(operator, every=all_crds)
    check = "this cluster does not have it" if named else "--kubeconfig would check"
    notes += [f"{guess}; {check}" for name, guess in catalog.assumed.items() if name not in own]
    for note in notes:
        print(f"shoal: {note}", file=sys.stderr)
