"""``partial_fit``."""


class StreamingRegressor:
    pass


class StreamingClassifier:
    pass
