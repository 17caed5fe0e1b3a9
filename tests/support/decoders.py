"""The decoder's techniques on a VAE by itself."""

from types import SimpleNamespace

from vidbench.settings.schema import Settings
from vidbench.techniques import techniques_on


def change_decoder(vae, **settings):
    for technique in techniques_on(Settings.of(settings)):
        technique.apply(SimpleNamespace(pipeline=SimpleNamespace(vae=vae)))
