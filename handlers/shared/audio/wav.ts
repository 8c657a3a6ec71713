// Reads WAV files, and RF64, which is the same with longer sizes.

import { type AudioSource, Damage, unsupported } from './source.js'

type ReadSample = (data: DataView, at: number) => number

/** By format tag, and by the bytes that a sample takes. */
const readers: Readonly<Record<number, Readonly<Record<number, ReadSample>>>> = {
  1: {
    1: (data, at) => (data.getUint8(at) - 128) / 2 ** 7,
    2: (data, at) => data.getInt16(at, true) / 2 ** 15,
    3: (data, at) => (data.getInt16(at + 1, true) * 256 + data.getUint8(at)) / 2 ** 23,
    4: (data, at) => data.getInt32(at, true) / 2 ** 31,
  },
  3: { 4: (data, at) => data.getFloat32(at, true), 8: (data, at) => data.getFloat64(at, true) },
  6: { 1: (data, at) => fromALaw(data.getUint8(at)) / 2 ** 15 },
  7: { 1: (data, at) => fromMuLaw(data.getUint8(at)) / 2 ** 15 },
}

const extensibleTag = 0xfffe
const blockSamples = 2 ** 15

export function wavSource(bytes: Buffer): AudioSource {
  const { format, data } = chunksOf(bytes)
  if (format.length < 16) throw new Damage('its fmt chunk is too short')
  const isExtensible = format.readUInt16LE(0) === extensibleTag && format.length >= 26
  const tag = format.readUInt16LE(isExtensible ? 24 : 0)
  const [channels, sampleRate] = [format.readUInt16LE(2), format.readUInt32LE(4)]
  const [stride, bits] = [format.readUInt16LE(12), format.readUInt16LE(14)]
  if (channels === 0 || stride === 0) throw new Damage('its samples have no size')
  const width = stride / channels
  const read = readers[tag]?.[width]
  if (read === undefined) throw unsupported(`A WAV file of format ${tag} with ${bits}-bit samples`)
  const samples = Math.floor(data.length / stride)
  const view = new DataView(data.buffer, data.byteOffset, data.length)
  return {
    measure: () => [{ sampleRate, channels, samples }],
    *decode() {
      for (let start = 0; start < samples; start += blockSamples) {
        const channelData = Array.from({ length: channels }, (_, channel) => {
          const values = new Float32Array(Math.min(blockSamples, samples - start))
          for (let at = 0; at < values.length; at++)
            values[at] = read(view, (start + at) * stride + channel * width)
          return values
        })
        yield { sampleRate, channelData }
      }
    },
  }
}

/** A program that writes to a pipe cannot know the data's size, and gives 0 or a huge one. */
function chunksOf(bytes: Buffer): { format: Buffer; data: Buffer } {
  let format: Buffer | undefined
  let longSize: number | undefined
  for (let at = 12; at + 8 <= bytes.length; ) {
    const [name, size] = [bytes.toString('latin1', at, at + 4), bytes.readUInt32LE(at + 4)]
    const rest = bytes.subarray(at + 8)
    if (name === 'fmt ') format = rest.subarray(0, size)
    if (name === 'ds64' && rest.length >= 16) longSize = Number(rest.readBigUInt64LE(8))
    if (name === 'data') {
      if (format === undefined) throw new Damage('it has no fmt chunk before its data')
      const stated = longSize ?? size
      const isStreamed = stated === 0 && bytes.readUInt32LE(4) + 8 !== bytes.length
      return { format, data: isStreamed ? rest : rest.subarray(0, stated) }
    }
    at += 8 + size + (size % 2)
  }
  throw new Damage('it has no data chunk')
}

// The two encodings of telephony, from ITU-T G.711: a sign, three bits of exponent and four of mantissa.

function fromALaw(byte: number): number {
  const bits = byte ^ 0x55
  const [exponent, step] = [(bits >> 4) & 7, ((bits & 15) << 4) + 8]
  const magnitude = exponent === 0 ? step : (step + 256) << (exponent - 1)
  return bits & 0x80 ? magnitude : -magnitude
}

function fromMuLaw(byte: number): number {
  const bits = ~byte
  const magnitude = ((((bits & 15) << 3) + 132) << ((bits >> 4) & 7)) - 132
  return bits & 0x80 ? -magnitude : magnitude
}
