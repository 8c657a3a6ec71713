import { readFileSync } from 'node:fs'

/**
 * Each `tone` is a quarter of a second at 440 Hz, whose channels have a mean amplitude of 0.4.
 * `two-hours.flac` is silence, and its header gives no length. FFmpeg encoded them all.
 */
export function soundFile(name) {
  return readFileSync(new URL(`../data/audio/${name}`, import.meta.url))
}

export function tone(sampleRate, { seconds = 0.25, hertz = 440, amplitude = 0.4 } = {}) {
  const length = Math.round(sampleRate * seconds)
  return Array.from(
    { length },
    (_, at) => amplitude * Math.sin((2 * Math.PI * hertz * at) / sampleRate),
  )
}

/** `values` has the channels' samples by turns. */
export function wav(values, options = {}) {
  const { sampleRate = 16000, channels = 1, bits = 16, isFloat, isExtensible, statedSize } = options
  const width = bits / 8
  const data = Buffer.alloc(values.length * width)
  for (const [at, value] of values.entries()) {
    if (isFloat) data[bits === 32 ? 'writeFloatLE' : 'writeDoubleLE'](value, at * width)
    else if (bits === 8) data[at] = Math.round(value * 128) + 128
    else data.writeIntLE(Math.round(value * 2 ** (bits - 1)), at * width, width)
  }
  const tag = options.tag ?? (isFloat ? 3 : 1)
  const format = Buffer.alloc(isExtensible ? 40 : 16)
  format.writeUInt16LE(isExtensible ? 0xfffe : tag, 0)
  format.writeUInt16LE(channels, 2)
  format.writeUInt32LE(sampleRate, 4)
  format.writeUInt32LE(sampleRate * channels * width, 8)
  format.writeUInt16LE(channels * width, 12)
  format.writeUInt16LE(bits, 14)
  if (isExtensible) format.writeUInt16LE(tag, 24)
  const note = chunk('note', Buffer.from('odd'))
  const chunks = [Buffer.from('WAVE'), chunk('fmt ', format), note, chunk('data', data, statedSize)]
  return chunk(
    'RIFF',
    Buffer.concat(statedSize === undefined ? [...chunks, note] : chunks),
    statedSize,
  )
}

function chunk(name, content, size = content.length) {
  const head = Buffer.from(`${name}size`)
  head.writeUInt32LE(size, 4)
  return Buffer.concat([head, content, Buffer.alloc(content.length % 2)])
}
