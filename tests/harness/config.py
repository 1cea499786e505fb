"""Configuration files from Python values."""

from support import replace


def _value(value):
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, dict):
        return "{\n" + render(value) + "}"
    if isinstance(value, (list, tuple)):
        return "( " + ", ".join(map(_value, value)) + " )"
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def render(settings):
    return "".join(f"{name} = {_value(value)};\n" for name, value in settings.items())


class Config:
    """A configuration file whose log goes to self.log, a peers.Syslog."""

    def __init__(self, path, log, decorator):
        self.path = path
        self.log = log
        self.env = {"TLSSEP_CONFIG": str(path), "TLSSEP_DECORATOR": str(decorator)}

    def write(self, text="", **settings):
        """Line 1 sets log_socket. The settings follow, and then the text."""
        replace(self.path, render({"log_socket": self.log.path, **settings}) + text)
        return self
