class InputError(Exception):
    """Something that the user gave is wrong. The message names the thing, the fault and the fix."""
