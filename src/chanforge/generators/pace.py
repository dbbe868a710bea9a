"""The pace of drawing, which `training` defines."""

from chanforge.training.pace import Pace as Pace
