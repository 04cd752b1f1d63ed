"""Caching Pillow's WebP, whose decoder has a different interface from the others."""

from typing import Any

from hpcfit.node_memory.store.records import Decoded, StoredRecord
from hpcfit.runtime.boost.decode.reading import HookedReader
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.integrations.pillow.decode import pillow_build


def adapt(plugin: Any, hook: InstalledHook) -> None:
    if not plugin.SUPPORTED:
        return
    reader = HookedReader(hook, pillow_build(), "webp")
    original = plugin._webp.WebPAnimDecoder

    @replacing(plugin._webp, "WebPAnimDecoder")
    def make_decoder(content: Any) -> Any:
        decoder = original(content)
        # This field is the number of frames.
        still = type(content) is bytes and decoder.get_info()[-2] == 1
        return _StillDecoder(decoder, reader, content) if still else decoder


class _StillDecoder:
    def __init__(self, decoder: Any, reader: HookedReader, content: bytes) -> None:
        self._decoder, self._reader = decoder, reader
        self._content: bytes | None = content

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_decoder"), name)

    def get_next(self) -> Any:
        content, self._content = self._content, None
        lookup = self._reader.look_up(lambda: (content, ()))
        if (frame := lookup.fetch(_rebuild)) is None:
            frame = self._decoder.get_next()
            lookup.keep(_describe, frame)
        return frame


def _describe(frame: tuple[bytes, int] | None) -> Decoded | None:
    return Decoded(frame[1], len(frame[0]), [frame[0]]) if frame else None


def _rebuild(record: StoredRecord) -> tuple[bytes, int]:
    return record.read(0, record.size), record.description
