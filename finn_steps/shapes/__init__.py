"""Static shapes: pins the inputs, folds constants, and says what stands in the way."""

from finn_steps.shapes.fix import Diagnosis, diagnose, fix_shapes, shapes_for_build
from finn_steps.shapes.problems import Problem

__all__ = ["Diagnosis", "Problem", "diagnose", "fix_shapes", "shapes_for_build"]
