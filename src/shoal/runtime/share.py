"""A replica's share of the buckets, as an author sees it."""

from dataclasses import dataclass

from shoal.sharding.buckets import Key, bucket_by


def cache_key(key: str) -> str:
    """Authors write a cluster-scoped object's key as client-go does, without the leading slash."""
    return key if "/" in key else f"/{key}"


@dataclass(frozen=True)
class Buckets:
    """The buckets that a replica works on, and how they differ from the last notice.

    A bucket that was taken away and given back between two notices is in both `lost` and `gained`.
    """

    owned: frozenset[int] = frozenset()
    """Those in which reconciles may start. A bucket leaves this set when its handover begins."""
    gained: frozenset[int] = frozenset()
    """Those that have been added since the last notice."""
    lost: frozenset[int] = frozenset()
    """Those that have left since the last notice. Their last reconciles may still be running."""
    resets: int = 0
    """How often this replica has lost its Lease, as it does when etcd is restored. Relist your own watches then."""
    by: Key = "name"
    """The operator's key, which decides an object's bucket."""

    def owns(self, key: str) -> bool:
        """Whether `namespace/name`, or a cluster-scoped `name`, is in an owned bucket.

        The key need not name a real object, so background tasks can use it to share out their own work.
        """
        return bucket_by(self.by, cache_key(key)) in self.owned
