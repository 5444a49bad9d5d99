"""The gateway's own questions to a cluster. They carry the caller's token, so it learns only what the caller may."""

from collections.abc import Sequence
from urllib.parse import quote

import msgspec

from shoal.kube.client import METADATA_LIST
from shoal.kube.nesting import limit_depth
from shoal.kube.resources import Json
from shoal.proxy.clusters import Cluster
from shoal.proxy.errors import Refusal, refusal_from
from shoal.proxy.messages import JSON, Request, replaced
from shoal.proxy.targets import Target

_DENIED = (401, 403)


def path_of(collection: str, name: str) -> str:
    return f"{collection}/{quote(name, safe='', errors='surrogateescape')}"


async def read(
    cluster: Cluster,
    request: Request,
    path: str,
    accept: bytes,
    empty_on: Sequence[int],
    **parameters: object,
) -> Json:
    """Empty for a status in `empty_on`. Other failures raise a Refusal with the cluster's code and name."""
    # Discovery refuses a patch's Content-Type, even on a GET.
    headers = replaced(request.asking(accept), [(b"content-type", JSON)])
    answer = await cluster.call("GET", Target(path, "").url(**parameters), headers)
    if answer.head.status in empty_on:
        return {}
    if not answer.ok:
        raise refusal_from(answer.head.status, answer.body, f"cluster {cluster.name}: ")
    try:
        return msgspec.json.decode(limit_depth(answer.body), type=dict[str, object])
    except msgspec.DecodeError as error:
        raise Refusal(502, f"cannot read the answer of cluster {cluster.name}: {error}") from None


async def find(cluster: Cluster, request: Request, path: str) -> Json | None:
    """None if there is no such object, or none that the caller may see."""
    return await read(cluster, request, path, JSON, (404, *_DENIED)) or None


async def list_metadata(cluster: Cluster, request: Request, path: str, **parameters: object) -> list[Json]:
    """Each item's metadata. Empty if the caller may not list them."""
    page = await read(cluster, request, path, METADATA_LIST.encode(), _DENIED, **parameters)
    return [item["metadata"] for item in page.get("items") or ()]
