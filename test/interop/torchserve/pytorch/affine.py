import torch


class Affine(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
