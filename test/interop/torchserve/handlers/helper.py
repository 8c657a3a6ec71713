"""An extra file that a handler imports."""

GREETING = "from an extra file"
