"""The signals in a bid request that forbid the use of personal facts."""

import re

from mirach_protocol.adapters.fields import Fields
from mirach_protocol.adapters.openrtb.facts import country_of
from mirach_protocol.adapters.spellings import EEA

_UNDER_GDPR = {*EEA, "GB"}
_NOT_OPTED_OUT = re.compile(r"1[YN-][N-][YN-]", re.IGNORECASE)  # version, notice, opt-out, agreement


def signals(bid: Fields, consent: bool) -> list[str]:
    """A consent string is specific to a vendor and its purposes, so the caller reads it, and says."""
    regs, device, user = bid.child("regs"), bid.child("device"), bid.child("user")
    holders = regs, regs.child("ext")  # before 2.6, these fields were extensions
    gdpr = {holder.flag("gdpr") for holder in holders} - {None}
    has_consent_string = user.text("consent") or user.child("ext").text("consent")
    sections = [section for holder in holders for section in holder.integers("gpp_sid")]
    has_gpp_string = {holder.text("gpp") for holder in holders} != {None}
    us_privacy = [text for holder in holders if (text := holder.text("us_privacy"))]
    countries = {country_of(holder.child("geo")) for holder in (device, user)}
    raised = {
        "coppa": True in {holder.flag("coppa") for holder in holders},
        "lmt": device.flag("lmt"),
        "dnt": device.flag("dnt"),
        "gpc": True in {holder.flag("gpc") for holder in holders},
        "us_privacy": not all(map(_NOT_OPTED_OUT.fullmatch, us_privacy)),
        "gdpr": not consent
        and (True in gdpr if gdpr else has_consent_string or bool(countries & _UNDER_GDPR)),
        "gpp": not consent and (max(sections) > 0 if sections else has_gpp_string),
    }
    regs.refuse_unread()
    return [name for name, applies in raised.items() if applies]
