"""Gives an empty Secret its key. A chart cannot: a tool that only renders it would get a new key each time."""

import base64
import secrets
from contextlib import suppress

from shoal.errors import ShoalError
from shoal.kube.client import Client
from shoal.kube.errors import Conflict, KubeError
from shoal.mesh.keys import Keys, parse_keys

GENERATED = "shoal.dev/generated-key"


async def keys_in_secret(client: Client, namespace: str, name: str) -> Keys:
    try:
        secret = await client.get("secrets", name, namespace)
        while not secret.get("data", {}).get("key"):
            # Collectors start together. The version lets only one of them write.
            version = secret["metadata"]["resourceVersion"]
            patch = {
                "metadata": {"resourceVersion": version, "annotations": {GENERATED: "true"}},
                "stringData": {"key": secrets.token_hex(32)},
            }
            with suppress(Conflict):
                await client.patch("secrets", name, patch, namespace)
            secret = await client.get("secrets", name, namespace)
    except KubeError as error:
        raise ShoalError(f"--key-secret: {error}") from None
    return parse_keys(base64.b64decode(secret["data"]["key"]), f"--key-secret: {namespace}/{name}")
