"""Where profiles, histories and the registry are kept, and how they are encoded."""
