"""What onnxruntime computes from an exported model is what the model does."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from chanforge import Aligner, Compressor, InputError
from chanforge.tasks.compression.imaging import Imaging
from chanforge.tasks.compression.real_imaging import RealImaging
from chanforge.tasks.feedback.model import FeedbackCodec

onnxruntime = pytest.importorskip("onnxruntime")


def run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def parts(values):
    return np.stack([values.real, values.imag], -1).astype(np.float32)


def test_the_compressor_exports_with_its_preprocessing_and_quantiser(rays, tmp_path):
    users = rays(20, rx=(2,), tx=(2, 3), tones=5)
    model = Compressor.fit(users, steps=2, bits=4, taps=3)
    _, encoder, decoder = model.export(tmp_path / "crnet.onnx")
    (codes,) = run(encoder, channels=parts(users.channels))
    assert (codes == model.encode(users)).mean() > 0.99
    (rebuilt,) = run(decoder, codes=codes[:1])
    np.testing.assert_allclose(rebuilt, parts(model.decode(codes[:1])), atol=1e-4)
    whole = run(tmp_path / "crnet.onnx", channels=parts(users.channels[:1]))
    np.testing.assert_allclose(whole[1], rebuilt, atol=1e-5)


@pytest.mark.parametrize("layout", [{"rx": (2, 3), "tx": (2,), "tones": 4}, {"tx": (2, 2)}])
def test_real_matrices_make_the_same_images_at_any_gain(layout, rays):
    users = rays(12, **layout)
    users = replace(users, channels=users.channels * 1e-20)
    model = Compressor.fit(users, steps=1)
    imaging = Imaging(model.view, users.channels.shape[1:], 3, -1)
    images, real = imaging.images(model._all_users(users)), RealImaging(imaging)
    planes = real.planes(torch.tensor(parts(users.channels)))
    np.testing.assert_allclose(planes.movedim(1, 3), parts(images), atol=1e-5)
    np.testing.assert_allclose(real.channels(planes), parts(imaging.channels(images)), atol=1e-5)


def test_the_command_writes_onnx_under_that_name(rays, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, test = Aligner.fit(rays(20), steps=2), rays(7, seed=1)
    model.save("engine.safetensors")
    test.save("test.npz")
    command = "task alignment --test test.npz --model engine.safetensors --out engine.onnx"
    assert cli(*command.split()).status == 0
    powers = model.measure(test)
    for exported, own in zip(run("engine.onnx", powers=powers), model.beams(powers), strict=True):
        np.testing.assert_allclose(exported, parts(own), atol=1e-4)
    with pytest.raises(InputError, match="ONNX is for other programs"):
        Aligner.load("engine.onnx")


def test_the_feedback_encoder_and_decoder_pass_the_same_bits(rays, tmp_path):
    layout = {"rx": (2,), "tx": (4,), "tones": 6}
    model = FeedbackCodec.fit(rays(40, **layout), payload=16, steps=1)
    _, encoder, decoder = model.export(tmp_path / "codec.onnx")
    channels = rays(30, seed=1, **layout).channels + rays(30, seed=2, **layout).channels / 2
    (bits,) = run(encoder, channels=parts(channels))
    assert (bits == model.encode(channels)).all(1).mean() > 0.9
    (precoders,) = run(decoder, bits=bits[:1])
    np.testing.assert_allclose(precoders, parts(model.decode(bits[:1])), atol=1e-5)
