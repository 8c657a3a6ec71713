// Splits a FLAC file into frames for libFLAC (RFC 9639). The library's own splitter skips damaged
// frames silently, and takes quadratic time over them.

import { FLACDecoder } from '@wasm-audio-decoders/flac'
import { crcTable } from './crc.js'
import { type AudioSource, Damage, intact } from './source.js'

const streamInfoEnd = 42
const [crc8, crc16] = [crcTable(8, 0x07), crcTable(16, 0x8005)]

export function flacSource(bytes: Buffer): AudioSource {
  if (bytes.length < streamInfoEnd) throw new Damage('it ends within its header')
  const sampleRate = bytes.readUIntBE(18, 3) >> 4
  const channels = ((bytes.readUInt8(20) >> 1) & 7) + 1
  // An encoder that writes to a pipe leaves it 0.
  const statedSamples = bytes.readUIntBE(21, 5) % 2 ** 36
  const audio = withoutMetadata(bytes)
  return {
    *measure() {
      let total = 0
      for (const { samples } of framesIn(audio)) {
        total += samples
        yield { sampleRate, channels, samples }
      }
      if (total < statedSamples) throw new Damage('it is shorter than its header says')
    },
    async *decode() {
      const decoder = new FLACDecoder()
      await decoder.ready
      try {
        for (const { data } of framesIn(audio)) yield intact(await decoder.decodeFrames([data]))
      } finally {
        decoder.free()
      }
    },
  }
}

function withoutMetadata(bytes: Buffer): Buffer {
  let at = 4
  for (let isLast = false; !isLast; at += 4 + bytes.readUIntBE(at + 1, 3)) {
    if (at + 4 > bytes.length) throw new Damage('it ends within its header')
    isLast = bytes.readUInt8(at) >= 0x80
  }
  // Some taggers append an ID3v1 tag.
  const hasTag = bytes.toString('latin1', bytes.length - 128, bytes.length - 125) === 'TAG'
  return bytes.subarray(at, hasTag ? -128 : undefined)
}

/** A frame has no length. It ends where its checksum is right and the next header starts. */
function* framesIn(audio: Buffer): Iterable<{ data: Buffer; samples: number }> {
  for (let start = 0; start < audio.length; ) {
    const samples = samplesOfFrame(audio, start)
    if (samples === undefined) throw new Damage('a frame has no valid header')
    const end = endOfFrame(audio, start)
    yield { data: audio.subarray(start, end), samples }
    start = end
  }
}

function endOfFrame(audio: Buffer, start: number): number {
  let crc = 0
  for (let at = start; at < audio.length; ) {
    crc = ((crc << 8) & 0xffff) ^ (crc16[(crc >> 8) ^ (audio[at++] as number)] as number)
    if (crc === 0 && (at === audio.length || samplesOfFrame(audio, at) !== undefined)) return at
  }
  throw new Damage('a frame is cut short, or fails its checksum')
}

/** Undefined unless a frame's header starts here. */
function samplesOfFrame(audio: Buffer, start: number): number | undefined {
  if (start + 8 > audio.length || audio.readUInt16BE(start) >> 1 !== 0x7ffc) return undefined
  const [sizeCode, rateCode] = [audio.readUInt8(start + 2) >> 4, audio.readUInt8(start + 2) & 15]
  // The frame's number is coded as UTF-8 is, so its leading ones count its bytes.
  const sizeAt = start + 4 + Math.max(1, Math.clz32(~(audio.readUInt8(start + 4) << 24)))
  const sizeBytes = sizeCode === 6 || sizeCode === 7 ? sizeCode - 5 : 0
  const end = sizeAt + sizeBytes + (rateCode < 12 ? 0 : rateCode === 12 ? 1 : 2) + 1
  const crc = audio.subarray(start, end).reduce((sum, byte) => crc8[sum ^ byte] as number, 0)
  if (crc !== 0 || sizeCode === 0 || end > audio.length) return undefined
  if (sizeBytes > 0) return audio.readUIntBE(sizeAt, sizeBytes) + 1
  return sizeCode === 1 ? 192 : (sizeCode < 6 ? 144 : 1) << sizeCode
}
