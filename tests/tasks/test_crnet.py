import pytest
import torch
from torch.nn import functional

from chanforge.learning.randomness import seeded_weights
from chanforge.tasks.compression.crnet import SLOPE, BatchNorm, CRNet, convolve


@pytest.mark.parametrize("rows", [1, 4, 12])
@pytest.mark.parametrize("size", [(1, 1), (3, 3), (1, 9), (9, 1), (5, 5)])
@pytest.mark.parametrize("planes", [2, 7])
def test_every_route_is_the_ordinary_convolution(rows, size, planes):
    random = torch.Generator().manual_seed(0)
    images = torch.randn(5, planes, rows, 6, generator=random)
    kernel = torch.randn(3, planes, *size, generator=random)
    ours = convolve(images.permute(1, 2, 3, 0).contiguous(), kernel).permute(3, 0, 1, 2)
    expected = functional.conv2d(images, kernel, padding="same")
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def published(network, images):
    """The published network in torch's usual layers, with the weights of `network`."""

    def layer(own, x):
        x = functional.conv2d(x, own.kernel, padding="same")
        return functional.batch_norm(x, None, None, own.norm.weight, own.norm.bias, training=True)

    def leaky(x):
        return functional.leaky_relu(x, SLOPE)

    def branches(own, x):
        outputs = []
        for first, *rest in (own.fine, own.coarse):
            y = layer(first, x)
            for later in rest:
                y = layer(later, leaky(y))
            outputs.append(y)
        return layer(own.merge, leaky(torch.cat(outputs, 1)))

    code = network.squeeze(leaky(branches(network.features, images)).flatten(1))
    x = leaky(layer(network.head, network.expand(code).view(images.shape)))
    for block in network.blocks:
        x = leaky(x + branches(block, x))
    return x.sigmoid()


def test_the_network_is_the_published_one_in_training_and_once_settled():
    with seeded_weights(0):
        network, images = CRNet(4, 8, 8, None), torch.rand(20, 2, 4, 8)
        for norm in (module for module in network.modules() if isinstance(module, BatchNorm)):
            torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
            torch.nn.init.normal_(norm.bias)
    expected = published(network, images)
    torch.testing.assert_close(network(images), expected, atol=1e-4, rtol=0)
    network.settle(images)
    torch.testing.assert_close(network(images[:1]), expected[:1], atol=1e-4, rtol=0)


def test_gradients_reach_the_encoder_through_the_quantiser():
    with seeded_weights(0):
        network, images = CRNet(2, 4, 4, 2), torch.rand(20, 2, 2, 4)
    assert set(network.encode(images).flatten().tolist()) <= {0, 1, 2, 3}
    functional.mse_loss(network(images), images).backward()
    assert network.squeeze.weight.grad.abs().min() > 0
