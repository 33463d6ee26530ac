"""A writer's log without a broker."""

from types import SimpleNamespace

from mirach_indexer.messages import thing_in
from mirach_indexer.service.envelopes import Envelope
from mirach_indexer.service.filling.copies import Copy
from mirach_indexer.service.judging.decisions import Decision
from mirach_indexer.service.judging.encoding import Encoding
from mirach_indexer.service.judging.intake import Arrival
from mirach_indexer.service.judging.ledger import Ledger
from mirach_node.following.bookmark import Bookmark
from mirach_node.following.replica import Replica
from mirach_protocol.log.entries import Erased, Progress, key_for, read_entry
from mirach_protocol.log.reader import Place
from mirach_protocol.log.sealing import seal
from mirach_protocol.log.things import partition_of


class Log:
    """One partition for campaigns and one for ads, as (partition, key, value, record)."""

    def __init__(self, spec, model=None):
        self.encoding, self.messages = Encoding(spec, model), []
        self.take_over()

    def take_over(self):
        self.ledgers = {at: Ledger(at, Progress("", 2, "")) for at in range(2)}
        for partition, key, value, _ in self.messages:
            self.ledgers[partition].take(read_entry(key, value))

    def write(self, values, key=None, turns_s=None):
        arrivals = []
        for at, value in enumerate(values):
            thing = thing_in(key, value)
            envelope = Envelope("", "", 0, 0, 0, 0.0, key, "", thing, "", turns_s[at] if turns_s else 0.0)
            arrivals.append(Arrival(partition_of(thing or ("ad", 0), 2), 0, envelope, value, ""))
        decision = Decision(arrivals, self.ledgers, self.encoding, {})
        self._commit(decision.writes)
        return decision

    def fill(self, messages, batch, is_killed=False):
        """Returns the ads that were lost."""
        losses = {}
        for partition, ledger in self.ledgers.items():
            copy = Copy(partition, ledger)
            entries = [
                (read_entry(key, value), record) for at, key, value, record in messages if at == partition
            ]
            for start in range(0, len(entries), batch):
                self._commit_copied(copy.take(entries[start : start + batch], self.encoding))
            for writes in () if is_killed else copy.closing(batch, self.encoding, losses.update):
                self._commit_copied(writes)
        return losses

    def compact(self):
        last = {each[1]: at for at, each in enumerate(self.messages)}
        self.messages = [each for at, each in enumerate(self.messages) if last[each[1]] == at and each[2]]

    def replayed_into(self, index, batch=10**9):
        replica = Replica(index.shard, "log", Bookmark("", 2, {0: Place(), 1: Place()}, 0))
        messages = [SimpleNamespace(key=lambda m=m: m[1], value=lambda m=m: m[2]) for m in self.messages]
        for start in range(0, len(messages), batch):
            replica.apply(messages[start : start + batch], False)
        return index

    def _commit_copied(self, writes):
        self.encoding.revise(writes, self.ledgers)
        self._commit(writes)

    def _commit(self, writes):
        for partition, entry, record in writes:
            self.ledgers[partition].take(entry)
            value = None if isinstance(entry, Erased) else seal(entry)
            self.messages.append((partition, key_for(entry), value, record))
