"""Saved files. Importing this package loads protobuf, so other layers import it only to read or write."""
