"""How one port differs from the model's own tensor, and the same conversion on arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from finn_steps.boundary.element_types import ElementType
from finn_steps.errors import FinnStepsError

Shape = tuple[int | None, ...]
#: float32 counts exactly up to here.
EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class Adaptation:
    """original = (port - zero_point) * scale, and port = original.transpose(perm).

    The array methods take one sample or many: a leading axis counts samples, in place of a leading 1 or
    in front.
    """

    is_input: bool
    original_type: str
    #: None stands for an open dimension, or for a port that declares no shape.
    original_shape: Shape | None
    port_type: str
    #: Empty where the layout stays.
    perm: tuple[int, ...] = ()
    #: Empty for a plain cast. Several entries run along `axis` of the port, which counts from the end.
    scale: tuple[float, ...] = ()
    zero_point: tuple[float, ...] = ()
    axis: int = -1

    @property
    def original(self) -> ElementType:
        return ElementType.named(self.original_type)

    @property
    def port(self) -> ElementType:
        return ElementType.named(self.port_type)

    @property
    def changes_nothing(self) -> bool:
        return self.original_type == self.port_type and not self.perm and not self.scale

    @property
    def inverse_perm(self) -> tuple[int, ...]:
        return tuple(np.argsort(self.perm).tolist())

    @property
    def port_shape(self) -> Shape | None:
        shape = self.original_shape
        return tuple(shape[axis] for axis in self.perm) if shape and self.perm else shape

    @property
    def working(self) -> ElementType:
        """The float type in which scaling is done."""
        wide = self.original_type == "float64" or max(self.port.bounds or [0]) > EXACT_IN_FLOAT32
        return ElementType.named("float64" if wide else "float32")

    def parameter(self, values: tuple[float, ...]) -> np.ndarray:
        """Scales or zero points, shaped to broadcast over the port."""
        shape = (len(values), *[1] * (-self.axis - 1)) if len(values) > 1 else ()
        return np.array(values, self.working.dtype).reshape(shape)

    def limits(self) -> tuple[float, float]:
        """The port's lowest and highest code. The largest 64-bit ones are no floats, so it stays below."""
        lowest, highest = self.port.bounds or (0, 1)
        return float(lowest), float(highest if float(highest) == highest else np.nextafter(float(highest), 0))

    def to_port(self, original: np.ndarray) -> np.ndarray:
        """Samples of the model's own tensor, as the adapted port carries them."""
        return self._encoded(_permuted(np.asarray(original), self.perm, self.original_shape))

    def to_original(self, port: np.ndarray) -> np.ndarray:
        """Samples of the adapted port, as the model's own tensor holds them."""
        return _permuted(self._decoded(np.asarray(port)), self.inverse_perm, self.port_shape)

    def as_port(self, samples: np.ndarray) -> np.ndarray:
        """A user's samples, given in either form, for the adapted port."""
        samples = np.asarray(samples)
        in_port_layout, in_codes = self._form(samples)
        if not in_port_layout:
            samples = _permuted(samples, self.perm, self.original_shape)
        return samples.astype(self.port.dtype) if in_codes else self._encoded(samples)

    def as_original(self, samples: np.ndarray) -> np.ndarray:
        """A user's samples, given in either form, for the model before it was adapted. Nothing is rounded."""
        samples = np.asarray(samples)
        in_port_layout, in_codes = self._form(samples)
        if in_codes:
            return self.to_original(self.as_port(samples))
        return _permuted(samples, self.inverse_perm if in_port_layout else (), self.port_shape)

    def _encoded(self, values: np.ndarray) -> np.ndarray:
        if self.scale:
            whole, fraction = np.divmod(self.parameter(self.zero_point), 1)
            steps = np.rint(values.astype(self.working.dtype) / self.parameter(self.scale) + fraction)
            values = np.clip(steps + whole, *self.limits())
        return values.astype(self.port.dtype)

    def _decoded(self, codes: np.ndarray) -> np.ndarray:
        if self.scale:
            codes = (codes.astype(self.working.dtype) - self.parameter(self.zero_point)) * self.parameter(
                self.scale
            )
            codes = codes if self.original.is_float else np.rint(codes)
        return codes.astype(self.original.dtype)

    def _form(self, samples: np.ndarray) -> tuple[bool, bool]:
        """Whether the samples have the port's layout, and whether they hold the port's codes."""
        fits_port, fits_original = (_fits(samples, shape) for shape in (self.port_shape, self.original_shape))
        if self.perm and not fits_port and not fits_original:
            raise FinnStepsError(
                f"Samples of shape {list(samples.shape)} fit neither the model's own {self.original_shape} "
                f"nor the adapted {self.port_shape}. Save them in one of these forms."
            )
        only_port = fits_port and not fits_original
        in_codes = samples.dtype == self.port.dtype != self.original.dtype
        if self.scale and not in_codes and self._are_codes(samples):
            # Whole numbers saved as floats are codes if their layout or their range says so.
            ends = [self._decoded(np.array(limit)) for limit in self.limits()]
            beyond = samples.min() < ends[0].min() - max(self.scale) or samples.max() > ends[1].max() + max(
                self.scale
            )
            in_codes = only_port or beyond or (samples.dtype.kind in "iu" and self.original.is_float)
        return only_port or (fits_port and in_codes), bool(in_codes)

    def _are_codes(self, samples: np.ndarray) -> bool:
        return bool(samples.size) and np.array_equal(samples, np.clip(np.rint(samples), *self.limits()))


def _fits(samples: np.ndarray, shape: Shape | None) -> bool:
    if shape is None:
        return True
    if samples.ndim == len(shape) + 1:
        shape = (None, *shape)
    elif shape[:1] == (1,):
        shape = (None, *shape[1:])
    return samples.ndim == len(shape) and all(d in (None, size) for d, size in zip(shape, samples.shape))


def _permuted(samples: np.ndarray, perm: tuple[int, ...], shape: Shape | None) -> np.ndarray:
    if not perm:
        return samples
    if perm[0] and samples.ndim == len(perm) and shape and shape[0] == 1 != len(samples):
        samples = samples[:, None]  # The axis that counts samples must not move.
    extra = samples.ndim - len(perm)
    return samples.transpose(*range(extra), *(axis + extra for axis in perm))
