"""Short ways to spell records and requests."""

TYPES = {"country": "string", "interest": "string", "age": "integer", "at": "geo"}
LABELS = {"category": "string", "width": "integer"}


def ad(number, targeting="true", embedding=(1, 0), **fields):
    return {"id": number, "targeting": targeting, "embedding": embedding, **fields}


def campaign(number, targeting="true", **fields):
    return {"type": "campaign", "id": number, "targeting": targeting, **fields}


def ask(k=10, values=((1, 0),), **fields):
    return {"k": k, "experts": {"values": values}, **fields}


def served(index, **attributes):
    return sorted(index.search(ask(1000, attributes=attributes)).ids)


def applied(index, records):
    assert index.apply(records).rejected == []
    return index
