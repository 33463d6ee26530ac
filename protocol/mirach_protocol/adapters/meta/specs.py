"""A targeting spec to an expression."""

from collections.abc import Mapping

from mirach_protocol.adapters.clauses import TRUE, all_of, any_of, between, none_of, one_of
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.adapters.meta.placements import PLATFORMS, placement_clause
from mirach_protocol.adapters.meta.places import Gazetteer, excluded, included
from mirach_protocol.errors import shown

_ATTRIBUTE_BY_SEGMENT = {
    "custom_audiences": "audience",
    "connections": "connection",
    "friends_of_connections": "friend_of_connection",
    "interests": "interest",
    "behaviors": "behavior",
    "life_events": "life_event",
    "industries": "industry",
    "income": "income",
    "family_statuses": "family_status",
    "relationship_statuses": "relationship_status",
    "education_statuses": "education_status",
    "education_majors": "education_major",
    "education_schools": "education_school",
    "college_years": "college_year",
    "work_employers": "work_employer",
    "work_positions": "work_position",
    "user_adclusters": "ad_cluster",
}
_GENDERS = {"1": "m", "male": "m", "2": "f", "female": "f", "0": "", "all": ""}
_DEFAULT_AGE_MIN, _AND_OVER = 18, 65
# These let Meta reach beyond the spec, or are its own report of the placements.
_HARMLESS = (
    "targeting_automation targeting_optimization targeting_relaxation_types user_age_unknown "
    + " ".join(
        f"effective_{name}"
        for name in ("device_platforms", "publisher_platforms", *(f"{one}_positions" for one in PLATFORMS))
    )
)


def from_meta(
    spec: object,
    *,
    regions: Mapping[str, str] | None = None,
    cities: Mapping[str, tuple[float, float]] | None = None,
) -> str:
    """The `targeting` of an ad or a campaign, from a spec given as a dict or JSON text.

    By Meta's keys, `regions` gives ISO 3166-2 codes and `cities` gives latitudes and longitudes.
    Raises InvalidInput, a ValueError, rather than drop a restriction.
    """
    fields = Fields(spec)
    fields.refuse_blanks()
    gazetteer = Gazetteer(regions or {}, cities or {})
    exclusions = fields.child("exclusions")
    expression = all_of(
        included(fields.child("geo_locations"), gazetteer) if fields.mentions("geo_locations") else TRUE,
        excluded(fields.child("excluded_geo_locations"), gazetteer),
        _ages(fields),
        _genders(fields),
        one_of("locale", _ids(fields, "locales")),
        *(one_of(*segment) for segment in _segments(fields)),
        *map(_any_segment, fields.children("flexible_spec")),
        *(none_of(*segment) for segment in _segments(exclusions)),
        none_of("audience", _ids(fields, "excluded_custom_audiences")),
        none_of("connection", _ids(fields, "excluded_connections")),
        placement_clause(fields),
    )
    exclusions.refuse_unread()
    fields.refuse_unread(_HARMLESS)
    return expression


def _ages(spec: Fields) -> str:
    youngest, oldest = spec.integer("age_min"), spec.integer("age_max")
    youngest = _DEFAULT_AGE_MIN if youngest is None else youngest
    if suggested := spec.integers("age_range"):
        if len(suggested) != 2:
            raise spec.error("age_range", f"expected two ages, got {shown(suggested)}")
        youngest, oldest = (
            max(youngest, suggested[0]),
            min(suggested[1], suggested[1] if oldest is None else oldest),
        )
    if oldest is not None and youngest > oldest:
        raise spec.error("age_max", f"{oldest} is below the youngest age, {youngest}")
    return between("age", youngest, None if oldest == _AND_OVER else oldest)


def _genders(spec: Fields) -> str:
    given = spec.lowered("genders")
    if not _GENDERS.keys() >= set(given):
        raise spec.error("genders", f"expected 1 (male) or 2 (female), got {shown(given)}")
    genders = {_GENDERS[one] for one in given}
    return one_of("gender", genders) if genders in ({"m"}, {"f"}) else TRUE


def _any_segment(group: Fields) -> str:
    clauses = [one_of(*segment) for segment in _segments(group)]
    group.refuse_unread()
    return any_of(clauses) if clauses else TRUE


def _segments(holder: Fields) -> list[tuple[str, list[str]]]:
    return [
        (attribute, ids) for name, attribute in _ATTRIBUTE_BY_SEGMENT.items() if (ids := _ids(holder, name))
    ]


def _ids(holder: Fields, name: str) -> list[str]:
    return [item.required("id") for item in holder.children(name, key="id")]
