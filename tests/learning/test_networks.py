import pytest
import torch

from chanforge.learning.networks.gan import critic_loss
from chanforge.learning.networks.unet import UNet


@pytest.mark.parametrize(("width", "published"), [(16, 62e3), (256, 15.6e6)])
def test_the_unet_has_the_published_sizes(width, published):
    with torch.device("meta"):
        network = UNet(2, (4, 32), 3, width)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(published, rel=0.006)


@pytest.mark.parametrize(("slope", "expected"), [(1.0, -2.0), (3.0, -6.0 + 10 * 2**2)])
def test_the_critic_loss_is_the_gap_plus_a_penalty_on_the_slope(slope, expected):
    class Ramp(torch.nn.Module):
        def forward(self, images, condition):
            return slope * images[:, 0, 0, 0]

    real, fake = torch.full((4, 2, 3, 3), 2.0), torch.zeros(4, 2, 3, 3)
    loss = critic_loss(Ramp(), real, fake, torch.zeros(4, 3), torch.Generator())
    assert loss.item() == pytest.approx(expected)
