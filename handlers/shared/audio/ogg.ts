// Reads Vorbis, Opus or FLAC from an Ogg file: its first track, and any that are chained after it.

import type { OggPage, OpusHeader } from 'codec-parser'
import { asBuffer } from '../../../src/base/formats/body.js'
import { crcTable } from './crc.js'
import { parse } from './frames.js'
import { type AudioSource, type Block, Damage, intact, unsupported } from './source.js'

interface TrackDecoder {
  decode(page: OggPage): AsyncIterable<Block>
  free(): void
}

/** By how a track's first page starts. */
const codecs = { '\x01vorbis': vorbisDecoder, OpusHead: opusDecoder, '\x7fFLAC': flacDecoder }

/** Each takes a decoder of its own. */
const maxTracks = 1000

const crc32 = crcTable(32, 0x04c11db7)

export function oggSource(bytes: Buffer): AudioSource {
  return {
    *measure() {
      for (const page of audioPages(bytes)) {
        for (const { header, samples } of page.codecFrames)
          yield { sampleRate: header.sampleRate, channels: header.channels, samples }
      }
    },
    async *decode() {
      let decoder: TrackDecoder | undefined
      try {
        for (const page of audioPages(bytes)) {
          const create = codecOf(page)
          if (create !== undefined) {
            const finished = decoder
            decoder = await create()
            finished?.free()
          }
          if (decoder !== undefined) yield* decoder.decode(page)
        }
      } finally {
        decoder?.free()
      }
    },
  }
}

function codecOf({ isFirstPage, data }: OggPage): (() => Promise<TrackDecoder>) | undefined {
  const start = isFirstPage ? Buffer.from(data.subarray(0, 8)).toString('latin1') : ''
  return Object.entries(codecs).find(([magic]) => start.startsWith(magic))?.[1]
}

/** Tracks that play at once all start before any has data. One that starts later is chained. */
function* audioPages(bytes: Buffer): Iterable<OggPage> {
  let last: OggPage | undefined
  let tracks = 0
  for (const page of parse<OggPage>('audio/ogg', bytes)) {
    if (!hasRightChecksum(page)) throw new Damage('a page is cut short, or fails its checksum')
    if (codecOf(page) !== undefined && !last?.isFirstPage) {
      if (++tracks > maxTracks) throw unsupported(`An Ogg file of over ${maxTracks} tracks`)
    } else if (page.streamSerialNumber !== last?.streamSerialNumber) continue
    // A recording of a live stream joins it after the headers, so only a later gap is a loss.
    else if (last.codecFrames.length > 0 && page.pageSequenceNumber !== last.pageSequenceNumber + 1)
      throw new Damage('a page is missing')
    last = page
    yield page
  }
  if (last !== undefined) return
  if (bytes.length < 64) throw new Damage('it ends within its header')
  throw unsupported('An Ogg file with no track of Vorbis, Opus or FLAC')
}

/** The parser does not check it. Its own four bytes count as zeros. */
function hasRightChecksum({ rawData }: OggPage): boolean {
  let crc = 0
  for (let at = 0; at < rawData.length; at++) {
    const byte = at >= 22 && at < 26 ? 0 : (rawData[at] as number)
    crc = (crc << 8) ^ (crc32[(crc >>> 24) ^ byte] as number)
  }
  return crc === asBuffer(rawData).readInt32LE(22)
}

async function vorbisDecoder(): Promise<TrackDecoder> {
  const { OggVorbisDecoder } = await import('@wasm-audio-decoders/ogg-vorbis')
  const decoder = new OggVorbisDecoder()
  await decoder.ready
  return {
    async *decode(page) {
      yield intact(await decoder.decodeOggPages([page]))
    },
    free: () => decoder.free(),
  }
}

async function opusDecoder(): Promise<TrackDecoder> {
  const { OpusDecoder } = await import('opus-decoder')
  let decoder: InstanceType<typeof OpusDecoder<undefined>> | undefined
  let position = 0
  return {
    async *decode({ codecFrames, isLastPage, absoluteGranulePosition }) {
      for (const frame of codecFrames) {
        const { channels, streamCount, coupledStreamCount, channelMappingTable, ...header } =
          frame.header as OpusHeader
        const { preSkip, outputGain } = header
        const layout = { channels, streamCount, coupledStreamCount, channelMappingTable }
        decoder ??= new OpusDecoder({ ...layout, preSkip })
        await decoder.ready
        const { sampleRate, channelData } = intact(decoder.decodeFrame(frame.data))
        // The last page says where the sound ends within its packets.
        const left = isLastPage ? Number(absoluteGranulePosition) - preSkip - position : Infinity
        position += channelData[0]?.length ?? 0
        const gain = 10 ** (outputGain / 256 / 20)
        const kept = channelData.map((values) => values.subarray(0, Math.max(0, left)))
        yield {
          sampleRate,
          channelData: gain === 1 ? kept : kept.map((it) => it.map((x) => x * gain)),
        }
      }
    },
    free: () => decoder?.free(),
  }
}

async function flacDecoder(): Promise<TrackDecoder> {
  const { FLACDecoder } = await import('@wasm-audio-decoders/flac')
  const decoder = new FLACDecoder()
  await decoder.ready
  return {
    async *decode({ codecFrames }) {
      for (const { data } of codecFrames) yield intact(await decoder.decodeFrames([data]))
    },
    free: () => decoder.free(),
  }
}
