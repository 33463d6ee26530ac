"""The network: an ad tower, a tower for each signal about the user, and the gate that joins them."""
