"""A generation that is new, or too far behind, copies another one and encodes its ads again."""
