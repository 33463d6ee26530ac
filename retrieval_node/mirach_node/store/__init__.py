"""Where ads and campaigns live, and how rows change them in place."""
