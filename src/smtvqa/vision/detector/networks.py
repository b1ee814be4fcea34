"""The two networks. Boxes are in pixels here."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.vision.boxes import around, centres, cut_out, extents, nms, overlaps
from smtvqa.vision.detector.backbone import pooled

CELL = 4  # pixels between the finder's outputs
USUAL_EXTENT = 24.0
CROP = 32
MOST_OBJECTS = 100
_CONTEXT, _LEAST_CROPPED = 1.3, 24.0
_SAME_BOX = 0.6
_GRID = 4  # cells along a crop, in which the backbone's features are pooled
_DROPOUT = 0.2  # of those features, which no augmentation reaches


def as_input(pixels_HW3: Tensor) -> Tensor:
    """From 0 to 255, to channels first and about -2 to 2. Takes a batch too."""
    return pixels_HW3.movedim(-1, -3) / 64 - 1.75


def _layer(before: int, after: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class Finder(nn.Module):
    """Marks the centre of each visible box. It learns from boxes alone, never from attributes."""

    def __init__(self, features: int = 0) -> None:
        """`features` is the width of the backbone's map, if there is one."""
        super().__init__()
        self.fine = nn.Sequential(_layer(3, 16, 2), _layer(16, 32, 2), _layer(32, 32))
        self.middle = nn.Sequential(_layer(32, 48, 2), _layer(48, 48))
        self.coarse = nn.Sequential(
            _layer(48, 80, 2), _layer(80, 80), _layer(80, 80), _layer(80, 48, kernel=1)
        )
        self.to_fine = nn.Sequential(_layer(48, 48), _layer(48, 32, kernel=1))
        self.mix, self.head = _layer(32, 32), nn.Conv2d(32, 5, 1)
        if features:
            self.read = nn.Sequential(
                nn.Dropout2d(_DROPOUT),
                _layer(features, 96, kernel=1),
                _layer(96, 96),
                _layer(96, 48, kernel=1),
            )
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.get_parameter("bias").copy_(torch.tensor([-4.0, 0, 0, 0, 0]))

    def forward(self, images_B3HW: Tensor, maps_BHWC: Tensor | None = None) -> Tensor:
        """For each cell a logit, the way to the box's centre, and the box's log extents."""
        fine = self.fine(images_B3HW.contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        if maps_BHWC is not None:
            middle = middle + self.read(maps_BHWC.movedim(-1, 1))
        middle = middle + F.interpolate(self.coarse(middle), middle.shape[2:])
        fine = fine + F.interpolate(self.to_fine(middle), fine.shape[2:], mode="bilinear")
        return self.head(self.mix(fine))

    def find(
        self, images_B3HW: Tensor, maps_BHWC: Tensor | None, least_chance: float
    ) -> list[tuple[Tensor, Tensor]]:
        """Each picture's boxes and their chances, likeliest first."""
        found = []
        limits_4 = images_B3HW.new_tensor([images_B3HW.shape[3], images_B3HW.shape[2]] * 2)
        for cells_5HW in self(images_B3HW, maps_BHWC):
            chances_HW = cells_5HW[0].sigmoid()
            is_peak_HW = chances_HW == F.max_pool2d(chances_HW[None], 3, 1, 1)[0]
            best = (chances_HW * is_peak_HW).flatten().topk(min(MOST_OBJECTS, chances_HW.numel()))
            chances_N, places_N = (each[best.values > least_chance] for each in best)
            cells_N5, columns = cells_5HW.flatten(1).T[places_N], chances_HW.shape[1]
            cell_centres_N2 = torch.stack([places_N % columns, places_N // columns], dim=1) + 0.5
            boxes_N4 = around(
                CELL * (cell_centres_N2 + cells_N5[:, 1:3]), USUAL_EXTENT * cells_N5[:, 3:].exp()
            )
            boxes_N4 = boxes_N4.clamp(min=0).minimum(limits_4)
            kept = nms(chances_N, overlaps(boxes_N4, boxes_N4) > _SAME_BOX)
            found.append((boxes_N4[kept], chances_N[kept]))
        return found


def crop_sides(boxes_N4: Tensor) -> Tensor:
    return (_CONTEXT * extents(boxes_N4).amax(dim=1, keepdim=True)).clamp(min=_LEAST_CROPPED)


def describer_input(
    image_3HW: Tensor, map_HWC: Tensor | None, boxes_N4: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Square crops with the box marked in a fourth channel, where each box lies, and the
    backbone's features on a grid over it, whose outer cells reach beyond it.
    """
    size_2 = boxes_N4.new_tensor([image_3HW.shape[2], image_3HW.shape[1]])
    sides_N1, extents_N2 = crop_sides(boxes_N4), extents(boxes_N4)
    crops_N3SS = cut_out(image_3HW, around(centres(boxes_N4), sides_N1) / size_2.repeat(2), CROP)
    from_middle_S = (torch.arange(CROP, device=boxes_N4.device) - (CROP - 1) / 2).abs()
    inside_N2S = ((CROP * extents_N2 / sides_N1 + 1)[..., None] / 2 - from_middle_S).clamp(0, 1)
    marks_N1SS = inside_N2S[:, :1, None] * inside_N2S[:, 1:, :, None]
    scales_N3 = torch.cat([extents_N2.clamp(min=1), sides_N1], dim=1) / USUAL_EXTENT
    places_N5 = torch.cat([4 * centres(boxes_N4) / size_2 - 2, 2 * scales_N3.log()], dim=1)
    grids_NGGC = boxes_N4.new_zeros(len(boxes_N4), _GRID, _GRID, 0)
    if map_HWC is not None:
        grids_NGGC = pooled(map_HWC, around(centres(boxes_N4), 1.6 * extents_N2), _GRID, _GRID)
    return torch.cat([crops_N3SS, marks_N1SS], dim=1), places_N5, grids_NGGC


class ColourReader(nn.Module):
    """Names a colour from a weighted mean over single pixels, in which no outline is left."""

    def __init__(self, colours: int) -> None:
        super().__init__()
        self.weigh = nn.Sequential(_layer(4, 8), nn.Conv2d(8, 1, 1))
        self.pixel = nn.Sequential(_layer(3, 32, kernel=1), _layer(32, 32, kernel=1))
        self.name = nn.Linear(32, colours)

    def forward(self, crops_N4SS: Tensor) -> Tensor:
        crops_N4SS = F.avg_pool2d(crops_N4SS, 2)
        is_inside_N1X = crops_N4SS[:, 3:].flatten(2)
        weights_N1X = (self.weigh(crops_N4SS).flatten(2) + (is_inside_N1X + 1e-4).log()).softmax(2)
        return self.name((self.pixel(crops_N4SS[:, :3]).flatten(2) * weights_N1X).sum(dim=2))


class Describer(nn.Module):
    """Says whether a box holds an object, where that object's centre is, and its attributes."""

    def __init__(self, values: int, colours: range | None, features: int = 0) -> None:
        """`colours` are the places of those values that a ColourReader gives."""
        super().__init__()
        self.look = nn.Sequential(
            _layer(4, 16),
            _layer(16, 48, 2),
            _layer(48, 48),
            _layer(48, 80, 2),
            _layer(80, 80),
            _layer(80, 128, 2),
            _layer(128, 128, 2),
            nn.Flatten(),
        )
        self.place = nn.Sequential(nn.Linear(5, 64), nn.ReLU())
        read = 32 * _GRID**2 + features if features else 0
        self.mix = nn.Sequential(nn.Linear(128 * (CROP // 16) ** 2 + 64 + read, 192), nn.ReLU())
        self.head = nn.Linear(192 + features, 3 + values)
        if features:
            self.read = nn.Sequential(nn.Linear(features, 32), nn.ReLU(), nn.Flatten())
        self._colours, self.colour = colours, ColourReader(len(colours)) if colours else None

    def forward(
        self, crops_N4SS: Tensor, places_N5: Tensor, grids_NGGC: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logit of an object, the way to its centre in crop sides, and the values' logits."""
        look = self.look(crops_N4SS.contiguous(memory_format=torch.channels_last))
        parts, inside = [look, self.place(places_N5)], []
        if grids_NGGC.shape[-1]:
            kept_NC = F.dropout(torch.ones_like(grids_NGGC[:, 0, 0]), _DROPOUT, self.training)
            grids_NGGC = grids_NGGC * kept_NC[:, None, None]
            # The head reads these too: a class of a few boxes is best learned by one linear layer.
            inside = [grids_NGGC[:, 1:-1, 1:-1].mean(dim=(1, 2))]
            parts += [self.read(grids_NGGC), *inside]
        said = self.head(torch.cat([self.mix(torch.cat(parts, dim=1)), *inside], dim=1))
        logits_NV = said[:, 3:]
        if self._colours and self.colour:
            start, stop = self._colours.start, self._colours.stop
            logits_NV = logits_NV.slice_scatter(self.colour(crops_N4SS), 1, start, stop)
        return said[:, 0], said[:, 1:3] / 4, logits_NV
