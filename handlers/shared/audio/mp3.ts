// Reads MP3 with mpg123, which also drops the silence that an encoder says it has added.

import type { CodecFrame } from 'codec-parser'
import { MPEGDecoder } from 'mpg123-decoder'
import { parse } from './frames.js'
import { type AudioSource, intact } from './source.js'

export function mp3Source(bytes: Buffer): AudioSource {
  const frames = () => parse<CodecFrame>('audio/mpeg', bytes)
  return {
    *measure() {
      for (const { header, samples } of frames())
        yield { sampleRate: header.sampleRate, channels: header.channels, samples }
    },
    async *decode() {
      const decoder = new MPEGDecoder()
      await decoder.ready
      try {
        for (const { data } of frames()) yield intact(decoder.decodeFrame(data))
      } finally {
        decoder.free()
      }
    },
  }
}
