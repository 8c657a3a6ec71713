// Tells a sound file's format by its first bytes, whatever type it was sent as.

import { type AudioSource, unsupported } from './source.js'

export const audioFormats = 'WAV, FLAC, MP3 or Ogg'

interface Format {
  readonly name: string
  /** For the first bytes, read as Latin-1. */
  readonly magic: RegExp
  /** A library is loaded on first use. Without this, the format is only named in an error. */
  readonly load?: () => Promise<(bytes: Buffer) => AudioSource>
}

const formats: readonly Format[] = [
  {
    name: 'WAV',
    magic: /^(RIFF|RF64)....WAVE/s,
    load: async () => (await import('./wav.js')).wavSource,
  },
  { name: 'FLAC', magic: /^fLaC/, load: async () => (await import('./flac.js')).flacSource },
  { name: 'Ogg', magic: /^OggS\0/, load: async () => (await import('./ogg.js')).oggSource },
  // The mark of UTF-16 text is also how a frame of layer I starts, so only layers II and III count.
  {
    name: 'MP3',
    magic: /^\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd]/,
    load: async () => (await import('./mp3.js')).mp3Source,
  },
  { name: 'AAC', magic: /^\xff[\xf0\xf1\xf8\xf9]/ },
  { name: 'MP4 or M4A', magic: /^\0...ftyp/s },
  { name: 'WebM or Matroska', magic: /^.E\xdf\xa3/s },
  { name: 'AIFF', magic: /^FORM....AIF[FC]/s },
  { name: 'AMR', magic: /^#!AMR/ },
]

function formatOf(content: Buffer): Format | undefined {
  const start = content.toString('latin1', 0, 12)
  return formats.find(({ magic }) => magic.test(start))
}

/** Also true of the common formats that cannot be decoded. */
export function isAudio(bytes: Buffer): boolean {
  return formatOf(withoutTags(bytes)) !== undefined
}

/** Undefined if the bytes are no sound file. */
export async function readerFor(bytes: Buffer) {
  const content = withoutTags(bytes)
  const format = formatOf(content)
  if (format === undefined) return undefined
  if (format.load === undefined) throw unsupported(`Sound in ${format.name} format`)
  const sourceOf = await format.load()
  return { name: format.name, open: () => sourceOf(content) }
}

/** Skips ID3v2 tags, whose sizes have seven bits a byte, and the zeros that may follow one. */
function withoutTags(bytes: Buffer): Buffer {
  let at = 0
  while (at + 10 <= bytes.length && bytes.toString('latin1', at, at + 3) === 'ID3') {
    const size = bytes.subarray(at + 6, at + 10).reduce((sum, byte) => sum * 128 + byte, 0)
    const footer = bytes.readUInt8(at + 5) & 0x10 ? 10 : 0
    at += 10 + size + footer
    while (bytes[at] === 0) at++
  }
  return bytes.subarray(at)
}
