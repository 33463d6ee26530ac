"""An ad's labels, from a description of its creative in the field names of an OpenRTB bid."""

from typing import Any

from mirach_protocol.adapters import spellings
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.adapters.openrtb.categories import categories, taxonomy_of
from mirach_protocol.adapters.openrtb.media import DESCRIPTION, MEDIA, aspect, limit
from mirach_protocol.errors import shown

_MEDIA_BY_MTYPE = {spelling: kind for number, kind in enumerate(MEDIA, 1) for spelling in (str(number), kind)}
_LABEL_BY_INTEGER_FIELD = {
    "attr": "creative_attribute",
    "btype": "banner_type",
    "apis": "api",
    "expdir": "expand_direction",
    "protocol": "protocol",
    "bitrate": "bitrate",
    "linearity": "linearity",
    "delivery": "delivery",
}


def creative_labels(creative: object) -> dict[str, Any]:
    """The `labels` of an ad record, spelt as the filters of `from_openrtb` expect them."""
    fields = Fields(creative, "creative")
    if (media := _MEDIA_BY_MTYPE.get(fields.required("mtype").lower())) is None:
        raise fields.error(
            "mtype", f"expected one of {', '.join(MEDIA)}, or 1 to 4, got {shown(fields.text('mtype'))}"
        )
    width, height, taxonomy = limit(fields, "w"), limit(fields, "h"), taxonomy_of(fields)
    hosts = spellings.domains(fields, "adomain")
    labels: dict[str, list] = {
        "media": [media],
        "category": categories(fields, "cat"),
        "taxonomy": [taxonomy] if "cat" in fields else [],
        "domain_suffix": [suffix for host in hosts for suffix in spellings.suffixes(host)],
        "advertised_app": spellings.app_ids(fields, "bundle"),
        "seat": [(fields.text("seat") or "").lower()],
        "deal": fields.texts("dealid"),
        "creative_language": spellings.languages_and_families(fields),
        "mime": fields.lowered("mimes"),
        "iframe_buster": fields.lowered("iframebuster"),
        "secure": [1] if fields.flag("secure") else [],
        "width": [width],
        "height": [height],
        "aspect": [aspect(width, height)] if width and height else [],
        "duration": [limit(fields, "dur")],
        **{label: fields.integers(name) for name, label in _LABEL_BY_INTEGER_FIELD.items()},
        **(_assets(fields, has_image=bool(width and height)) if media == "native" else {}),
    }
    fields.refuse_unread()
    held = {
        name: [one for one in dict.fromkeys(values) if one not in (None, "")]
        for name, values in labels.items()
    }
    return {name: values if len(values) > 1 else values[0] for name, values in held.items() if values}


def _assets(creative: Fields, has_image: bool) -> dict[str, list]:
    title, icon = creative.text("title"), creative.child("icon")
    icon_width, icon_height = limit(icon, "w"), limit(icon, "h")
    icon.refuse_unread()
    data = {one.required("type"): len(one.required("value")) for one in creative.children("data")}
    present = {"title": title, "image": has_image, "icon": icon_width and icon_height}
    return {
        "asset": [*(name for name, given in present.items() if given), *(f"data_{kind}" for kind in data)],
        "title_length": [title and len(title)],
        "description_length": [data.pop(str(DESCRIPTION), None)],
        "note_length": [max(data.values(), default=None)],
        "icon_width": [icon_width],
        "icon_height": [icon_height],
    }
