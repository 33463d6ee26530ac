"""Features of a user for an ads model. Try: mirach features plan examples/features/features.py"""

from mirach_features import event, events, feature, profile, request

action = event.category("action")
clicks = events.where(action == "click")
impressions = events.where(action == "impression")


@feature
def clicks_7d():
    return clicks.within("7d").count()


@feature
def impressions_7d():
    return impressions.within("7d").count()


@feature
def ctr_7d():
    """Missing for a user who saw nothing, which is not the same as never clicking."""
    return clicks_7d() / impressions_7d()


@feature
def spend():
    """What the user paid, halved for each 14 days since."""
    return events.where(action == "purchase").decayed("14d", event.number("price"))


@feature
def recent_ads():
    return clicks.last(3, event.category("ad"))


@feature
def cohort():
    age_band = profile.number("age", lifetime="365d").bucket([18, 25, 35, 50])
    return age_band.cross(request.category("country")).hash(1000)


for window in ("1d", "30d"):
    feature(f"ads_seen_{window}", impressions.within(window).distinct(event.category("ad")))
