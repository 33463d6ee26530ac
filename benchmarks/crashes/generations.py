"""A second generation, whose indexer is killed again and again while it fills from the first."""

from benchmarks.crashes.faults import PATIENCE_S, SESSION_S, Fleet, compact_the_log
from benchmarks.streaming.processes import IndexerProcess, Site
from mirach_protocol.log.surveys import survey
from mirach_protocol.log.topics import Topics
from tests.services.process import wait_until

KILLS = 6


def fill_under_kills(fleet: Fleet) -> Site:
    """Returns the new generation's site."""
    first, admin = fleet.site.topics, fleet.site.broker.admin()
    site = fleet.site._replace(topics=Topics(first.cluster, first.campaigns, generation="second"))
    site.topics.create()

    def written() -> int:
        return sum(survey(admin, site.topics.log).ends.values())

    for _ in range(KILLS):
        goal = written() + fleet.rng.randrange(1, 300)
        with IndexerProcess(site, "--session-timeout", SESSION_S):
            wait_until(lambda goal=goal: written() >= goal, PATIENCE_S, "a fill to go on")
        compact_the_log(fleet)
    return site
