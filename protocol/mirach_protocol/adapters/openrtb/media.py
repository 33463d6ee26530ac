"""What a creative must be to fit a banner, video, audio or native slot. A limit of 0 is no limit."""

import math

from mirach_protocol.adapters.clauses import (
    TRUE,
    all_of,
    any_of,
    between,
    known_and_none_of,
    none_of,
    one_of,
    only,
)
from mirach_protocol.adapters.fields import Fields

MEDIA = ("banner", "video", "audio", "native")  # in the order of a bid's `mtype`, from 1
TIMED = ("video", "audio")
ICON, MAIN_IMAGE, DESCRIPTION = 1, 3, 2  # native image and data types
_SKIP_BUTTON = 16  # a creative attribute

# Fields that describe the slot, or that only matter once a bid is being written.
_ABOUT_BANNERS = "id pos topframe vcm ext"
_ABOUT_PLAYERS = (
    "w h pos startdelay maxseq podid podseq poddedupe slotinpod sequence placement plcmt skipmin skipafter"
    " maxextended playbackmethod playbackend companionad companiontype feed stitched nvol ext"
    " mincpmpersec durfloors"  # `floors` reads these
)


def media_filter(kind: str, slot: Fields) -> str:
    # An API that is not listed is not supported. The specification's own example spells the field `apis`.
    shared = (
        none_of("creative_attribute", slot.integers("battr")),
        only("api", slot.integers("api") + slot.integers("apis")),
    )
    own = _banner(slot) if kind == "banner" else _native(slot) if kind == "native" else _player(slot)
    return all_of(one_of("media", [kind]), own, *shared)


def aspect(width: int, height: int) -> str:
    divisor = math.gcd(width, height)
    return f"{width // divisor}:{height // divisor}"


def limit(fields: Fields, name: str) -> int | None:
    if (value := fields.integer(name)) is not None and value < 0:
        raise fields.error(name, f"expected a whole number that is not negative, got {value}")
    return value or None


def _banner(banner: Fields) -> str:
    own_size = _size(banner)
    formats = [_format(one) for one in banner.children("format")]
    clause = all_of(
        any_of(formats) if formats else own_size,
        known_and_none_of("banner_type", banner.integers("btype")),
        one_of("mime", banner.lowered("mimes")),
        only("expand_direction", banner.integers("expdir")),
    )
    banner.refuse_unread(_ABOUT_BANNERS)
    return clause


def _format(size: Fields) -> str:
    across, down = limit(size, "wratio"), limit(size, "hratio")
    clause = all_of(_size(size), one_of("aspect", [aspect(across, down)] if across and down else []))
    size.refuse_unread("ext")
    if clause == TRUE or bool(across) != bool(down):
        raise size.error("", "expected w and h, or wratio and hratio")
    return clause


def _size(slot: Fields, prefix: str = "") -> str:
    """Where a side has bounds, its exact length is only a recommendation."""
    sides = []
    for side, label in (("w", "width"), ("h", "height")):
        exact, least, most = (limit(slot, side + suffix) for suffix in ("", "min", "max"))
        sides.append(between(prefix + label, *((least, most) if least or most else (exact, exact))))
    return all_of(*sides)


def _player(player: Fields) -> str:
    width, height, linearity = limit(player, "w"), limit(player, "h"), limit(player, "linearity")
    must_fill = player.flag("boxingallowed") is False
    if must_fill and not (width and height):
        raise player.error("boxingallowed", "cannot be honoured without the player's w and h")
    clause = all_of(
        one_of("mime", player.lowered("mimes")),
        between("duration", limit(player, "minduration"), limit(player, "maxduration")),
        between("duration", None, limit(player, "poddur")),
        one_of("duration", player.integers("rqddurs")),
        between("bitrate", limit(player, "minbitrate"), limit(player, "maxbitrate")),
        one_of("protocol", player.integers("protocols") + player.integers("protocol")),
        one_of("delivery", player.integers("delivery")),
        one_of("linearity", [linearity] if linearity else []),
        one_of("aspect", [aspect(width, height)] if must_fill and width and height else []),
        none_of("creative_attribute", [_SKIP_BUTTON] if player.flag("skip") is False else []),
    )
    player.refuse_unread(_ABOUT_PLAYERS)
    return clause


def _native(native: Fields) -> str:
    request = native.child("request")
    assets = (request.child("native") if "native" in request else request).children("assets")
    if not assets:
        raise native.error("request", "expected a native request that lists its assets")
    native.refuse_unread("ver ext")
    return all_of(*(_asset(asset) for asset in assets if asset.flag("required")))


def _asset(asset: Fields) -> str:
    if asset.has_object("title"):
        return all_of(
            one_of("asset", ["title"]), between("title_length", None, limit(asset.child("title"), "len"))
        )
    if asset.has_object("data"):
        data = asset.child("data")
        kind = data.integer("type")
        length = between(
            "description_length" if kind == DESCRIPTION else "note_length", None, limit(data, "len")
        )
        return all_of(one_of("asset", [f"data_{data.required('type')}"]), length)
    if asset.has_object("img"):
        image = asset.child("img")
        kind = image.integer("type") or MAIN_IMAGE
        if kind not in (ICON, MAIN_IMAGE):
            raise image.error(
                "type", f"cannot honour a required image of type {kind}, only 1 (icon) and 3 (main)"
            )
        name, prefix = ("icon", "icon_") if kind == ICON else ("image", "")
        return all_of(one_of("asset", [name]), _size(image, prefix), one_of("mime", image.lowered("mimes")))
    raise asset.error("", "cannot honour a required asset other than a title, an image or data")
