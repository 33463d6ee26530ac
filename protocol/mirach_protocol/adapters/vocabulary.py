"""The attributes and labels that the adapters write, with their types as an index declares them."""


def _typed(**names_by_type: str) -> dict[str, str]:
    return {name: kind for kind, names in names_by_type.items() for name in names.split()}


# Facts about the page, the slot and the kind of device. Every other attribute counts as personal.
CONTEXTUAL = _typed(
    string="country region site app publisher content_category keyword language os device_platform"
    " placement platform position",
    integer="os_version device_type connection_type interstitial rewarded",
)
ATTRIBUTES = CONTEXTUAL | _typed(
    string="metro city zip gender segment"
    " region_key city_key market_key locale user_device audience connection friend_of_connection interest"
    " behavior life_event industry income family_status relationship_status education_status education_major"
    " education_school college_year work_employer work_position ad_cluster",
    integer="age",
    geo="location",
)
LABELS = _typed(
    string="media category domain_suffix advertised_app seat deal creative_language mime aspect iframe_buster"
    " asset",
    integer="taxonomy width height secure creative_attribute banner_type api expand_direction duration"
    " protocol bitrate linearity delivery icon_width icon_height title_length description_length"
    " note_length",
)
