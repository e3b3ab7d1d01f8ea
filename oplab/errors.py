"""The errors that oplab raises. A wrong kernel is not one of them: that is a verdict."""


class OplabError(Exception):
    """The base of every error that oplab raises."""


class InputError(OplabError, ValueError):
    """An operator was given operands or attributes that it does not accept."""


class DTypeError(InputError, TypeError):
    """An operand has a dtype that the operator does not accept, or that disagrees with another operand's."""


class DefinitionError(OplabError, ValueError):
    """An operator, a description or a call of `check` is put together wrongly, so nothing could be judged."""


class DeviceError(OplabError, RuntimeError):
    """A device is unknown or absent, or the operator has no kernel for it."""


class FormatError(OplabError, ValueError):
    """A file is damaged, is not one of oplab's, or comes from a newer release."""
