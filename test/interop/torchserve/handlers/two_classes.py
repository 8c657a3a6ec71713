"""Cannot load, since it is unclear which class is the handler."""


class First:
    pass


class Second:
    pass
