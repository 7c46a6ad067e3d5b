"""The CNN that turns each picture of a stream into a vector: MultiBench's LeNet, for any size of picture."""

from torch import nn

from mmbench.ops import on_host, to_device
from mmbench.tasks.fusion.stream import Stream

_FIRST_CHANNELS, _MOST_CHANNELS = 6, 384


class PictureEncoder(nn.Module):
    """Each stage halves the sides and doubles the channels, until the shorter side is one pixel."""

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for stage in range(min(height, width).bit_length() - 1):
            after = min(_FIRST_CHANNELS << stage, _MOST_CHANNELS)
            convolution = nn.Conv2d(channels, after, 3 if stage else 5, padding="same", bias=False)
            # Pooling before the ReLU gives the same values for a quarter of its work.
            layers += [convolution, nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU()]
            channels, height, width = after, height // 2, width // 2
        self.layers, self.width = nn.Sequential(*layers, nn.Flatten()), channels * height * width

    def forward(self, stream: Stream) -> Stream:
        # Valid steps only, or padding would enter the batch norm's statistics.
        valid = tuple(to_device(on_host(stream.mask).nonzero().T, stream.mask.device))
        vectors = self.layers(stream.values[valid])
        padded = vectors.new_zeros(*stream.mask.shape, self.width)
        return stream.with_values(padded.index_put(valid, vectors))
