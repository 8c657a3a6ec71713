"""Takes one step per call, as continuous batching asks, until each count reaches 0."""


class Countdown:
    def initialize(self, context):
        self.left = {}

    def handle(self, batch, context):
        ids = list(context.request_ids.values())
        for key, row in zip(ids, batch, strict=True):
            self.left[key] = (self.left.get(key) or int(row["body"])) - 1
        context.stopping_criteria = [lambda piece: piece == "0 "] * len(ids)
        return [f"{self.left[key]} " for key in ids]
