"""Records into Kafka. `outgoing` makes the messages, `sending` sends them, and `waiting` sees them served."""

from mirach_protocol.extras import naming_extras

with naming_extras():
    from mirach.publisher.sending import Publisher, PublishReport, WaitReport

__all__ = ["PublishReport", "Publisher", "WaitReport"]
