"""A model of the protocol in Quint, and its checks."""
