"""One Assignment: accept or refuse its spec, make the member match what was accepted, and report."""

from time import monotonic

from shoal import Context, Requeue, RetryError
from shoal.fleet import names
from shoal.fleet.agent import progress
from shoal.fleet.agent.delivery import Delivery
from shoal.fleet.agent.inspection import answer
from shoal.fleet.agent.member import Member
from shoal.fleet.agent.progress import Refused
from shoal.fleet.agent.record import accept, refuses
from shoal.fleet.agent.records import Unreadable
from shoal.fleet.agent.repairs import Repairs
from shoal.fleet.assignment import Assignment, AssignmentStatus, SecretCopy
from shoal.kube.errors import BadRequest, Conflict, Forbidden, Invalid, KubeError, NotFound
from shoal.kube.resources import SECRETS, Json

_OUTAGE_RETRY_SECONDS = 3.0


class AssignmentReconciler:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._repairs = Repairs()
        self._unreported: dict[str, float] = {}
        """Since when a status has been held back."""
        self._secrets: dict[str, dict[str, tuple[str, Json]]] = {}
        """By Assignment and source: a Secret's version and content, so that the hub is asked once for each."""

    def forget(self, name: str) -> None:
        self._unreported.pop(name, None)
        self._secrets.pop(name, None)

    async def reconcile(self, assignment: Assignment, ctx: Context) -> Requeue | None:
        name, spec = assignment.metadata.name, assignment.spec
        if spec.inspection:
            await self._member.informers.until_synced()
            await answer(self._member, assignment, ctx)
            return None
        if name != (proper := names.assignment_name(spec.namespace, spec.workload)):
            # Two Assignments for one workload would each have a record, and so an order, of their own.
            await ctx.set_condition("Applied", False, "Misnamed", f"this Assignment must be named {proper}")
            return None
        await self._member.informers.until_synced()
        try:
            status = await self._deliver(assignment, ctx)
        except Unreadable as error:
            await ctx.set_condition("Applied", False, "RecordUnreadable", str(error))
            return None
        except (BadRequest, Forbidden, Invalid) as error:
            await ctx.set_condition("Applied", False, "NotRecorded", str(error))
            return Requeue()
        except Conflict:
            return Requeue()
        except KubeError as error:
            # Retry without backoff, so that a long outage is not followed by a long wait.
            raise RetryError(str(error), after=_OUTAGE_RETRY_SECONDS) from None
        return await self._report(assignment, status, ctx) if status else None

    async def _deliver(self, assignment: Assignment, ctx: Context) -> AssignmentStatus | None:
        name, member = assignment.metadata.name, self._member
        client = member.client.guarded(ctx.check)
        record, version = member.records.read(name)
        stale = refuses(record, assignment.spec)
        if not stale and (accepted := accept(record, assignment.spec)) != record:
            version = await member.records.write(client, name, accepted, version)
            record = accepted
        if record is None:
            return None
        known, fetched = self._secrets.get(name, {}), {}

        async def secret_of(copy: SecretCopy) -> Json | None:
            if copy.source in known and known[copy.source][0] == copy.version:
                content = known[copy.source][1]
            elif stale:
                return None  # A hub that has gone back in time has old Secrets too.
            else:
                try:
                    source = await ctx.client.get(SECRETS, copy.source)
                except NotFound:
                    raise Refused("SecretMissing", "the hub has no copy of it") from None
                content = {"type": source.get("type", "Opaque"), "data": source.get("data") or {}}
            fetched[copy.source] = copy.version, content
            return content

        status = await Delivery(member, client, self._repairs, name, record, version, secret_of).run()
        if fetched or known:
            self._secrets[name] = fetched
        return status

    async def _report(self, assignment: Assignment, status: AssignmentStatus, ctx: Context) -> Requeue | None:
        name, now = assignment.metadata.name, monotonic()
        patience = progress.patience(assignment.status, status)
        if patience and (left := self._unreported.setdefault(name, now) + patience - now) > 0:
            return Requeue(after=left)
        if patience is not None:
            await ctx.set_status(progress.fields_of(status), *status.conditions)
        self._unreported.pop(name, None)
        # Poll after a failure, since no watch reports that its cause has gone.
        return Requeue() if status.conditions[0].status == "False" else None
