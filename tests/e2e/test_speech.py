"""Whisper with its preprocessing, which compiles with no fallback."""

import math

import pytest
import torch
import transformers

from oracle import assert_close, compiled

RATE = 16_000


class Listener(torch.nn.Module):
    """Whisper, from waveforms to the encoder's output."""

    def __init__(self, encoder, extractor):
        super().__init__()
        self.encoder, self.hop = encoder.eval(), extractor.hop_length
        self.register_buffer("window", torch.hann_window(extractor.n_fft))
        self.register_buffer("filters", torch.from_numpy(extractor.mel_filters).float().T)

    def forward(self, waves):
        length = len(self.window)
        spectra = torch.stft(waves, length, self.hop, window=self.window, return_complex=True)
        mels = (self.filters @ spectra[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        mels = torch.maximum(mels, mels.amax((1, 2), keepdim=True) - 8)
        return self.encoder((mels + 4) / 4).last_hidden_state


def sweeps(batch, seconds):
    """Rising tones in noise, and then silence."""
    time = torch.arange(seconds * RATE) / RATE
    tones = torch.sin(2 * math.pi * (200 + 100 * torch.rand(batch, 1) * time) * time)
    return (0.3 * tones + 0.01 * torch.randn_like(tones)) * (time < 0.8 * seconds)


def assert_hears_as_transformers_does(encoder, extractor):
    torch.manual_seed(0)
    seconds = extractor.chunk_length
    model = compiled(Listener(encoder, extractor), (sweeps(2, seconds),), dynamic=["?."])
    assert not model.metadata()["foreign_calls"]
    for batch in (2, 1):
        waves = sweeps(batch, seconds)
        features = extractor(waves.numpy(), sampling_rate=RATE, return_tensors="pt")
        with torch.no_grad():
            expected = encoder(features.input_features).last_hidden_state
        assert_close(model(waves), expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def test_a_small_whisper_from_waveforms():
    config = transformers.WhisperConfig(
        d_model=32,
        encoder_layers=1,
        encoder_attention_heads=2,
        encoder_ffn_dim=64,
        max_source_positions=50,
    )
    encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    assert_hears_as_transformers_does(encoder, transformers.WhisperFeatureExtractor(chunk_length=1))


@pytest.mark.pretrained
def test_whisper_tiny_from_waveforms():
    name = "openai/whisper-tiny"
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    assert_hears_as_transformers_does(encoder, extractor)
