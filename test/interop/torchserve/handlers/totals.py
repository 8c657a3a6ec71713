"""Keeps a running total for each sequence."""


class Totals:
    def initialize(self, context):
        self.totals = {}

    def handle(self, batch, context):
        return [self.add(row, index, context) for index, row in enumerate(batch)]

    def add(self, row, index, context):
        sequence = context.get_sequence_id(index)
        self.totals[sequence] = self.totals.get(sequence, 0) + int(row["body"])
        context.set_response_header(index, context.header_key_sequence_id, sequence)
        if context.get_request_header(index, "x-last"):
            context.set_response_header(
                index, context.header_key_sequence_end, sequence
            )
        return {
            "total": self.totals[sequence],
            "start": context.get_request_header(
                index, context.header_key_sequence_start
            ),
        }
