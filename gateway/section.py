from msgspec import Struct


class Section(Struct, forbid_unknown_fields=True, frozen=True):
    """A part of the config file. A ValueError from `__post_init__` is reported with the file and the key."""
