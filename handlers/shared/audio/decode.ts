// Turns a sound file into the samples that a model takes.

import { badRequest, messageOf, ServeError } from '../../../src/base/core/errors.js'
import { asBuffer } from '../../../src/base/formats/body.js'
import { audioFormats, readerFor } from './formats.js'
import { Resampler } from './resample.js'
import { type AudioSource, type Block, Damage, type Extent, type Layout } from './source.js'

export interface DecodeAudioOptions {
  /** Of the result, in hertz. */
  readonly sampleRate: number
  /** A longer sound is rejected before it is decoded. Default: 3600. */
  readonly maxSeconds?: number | undefined
  /** Awaited between blocks. If it throws, decoding stops with that error. */
  readonly onProgress?: (() => unknown) | undefined
}

export const defaultMaxSeconds = 3600

const [minRate, maxRate] = [1000, 768_000]
const maxChannels = 32
/** Silence compresses to almost nothing, so the work is limited too: to that of stereo at 96 kHz. */
const maxValuesPerSecond = 192_000
/** Each change of the sample rate within a file takes a new filter. */
const maxRateChanges = 100

/** A class of its own, so that a caller can say how to raise the limit. */
export class TooLong extends ServeError {
  readonly statusCode = 400

  constructor(maxSeconds: number, why = 'longer than the limit of') {
    super('BAD_REQUEST', `The sound is ${why} ${maxSeconds} s. Split it.`)
  }
}

/**
 * Decodes WAV, FLAC, MP3 or Ogg (Vorbis, Opus or FLAC) to one channel, the mean of the file's, with
 * full scale at 1. A file that cannot be used gives an error whose `statusCode` is 400.
 */
export async function decodeAudio(
  bytes: Uint8Array,
  { sampleRate, maxSeconds = defaultMaxSeconds, onProgress }: DecodeAudioOptions,
): Promise<Float32Array> {
  if (!Number.isInteger(sampleRate) || sampleRate < minRate || sampleRate > maxRate)
    throw new Error(`decodeAudio() needs a whole sampleRate from ${minRate} to ${maxRate}.`)
  if (!(maxSeconds > 0)) throw new Error('decodeAudio() needs a maxSeconds above 0.')
  const reader = bytes instanceof Uint8Array ? await readerFor(asBuffer(bytes)) : undefined
  if (reader === undefined) throw badRequest(`Expected the bytes of a ${audioFormats} file.`)

  const blameFile = (error: unknown): never => {
    if (error instanceof ServeError) throw error
    const cause = error instanceof Damage ? error.message : `parsing fails (${messageOf(error)})`
    throw badRequest(`The ${reader.name} file is damaged: ${cause}.`)
  }
  const { source, seconds } = await measure(reader.open, maxSeconds).catch(blameFile)
  const blocks = monoAt(sampleRate, source, new Meter(maxSeconds), blameFile)
  let samples = new Float32Array(Math.ceil((seconds + 1) * sampleRate))
  let length = 0
  for await (const block of blocks) {
    if (length + block.length > samples.length) {
      const grown = new Float32Array(2 * (length + block.length))
      grown.set(samples)
      samples = grown
    }
    samples.set(block, length)
    length += block.length
    await onProgress?.()
  }
  if (length === 0) throw badRequest(`The ${reader.name} file holds no sound.`)
  return samples.subarray(0, length)
}

async function measure(open: () => AudioSource, maxSeconds: number) {
  const [source, meter] = [open(), new Meter(maxSeconds)]
  for (const extent of source.measure()) meter.add(extent)
  return { source, seconds: meter.seconds }
}

/** `meter` is for a file whose headers understate it. */
async function* monoAt(
  sampleRate: number,
  source: AudioSource,
  meter: Meter,
  onError: (error: unknown) => never,
): AsyncIterable<Float32Array> {
  let resampler: Resampler | undefined
  let rateChanges = 0
  try {
    for await (const block of source.decode()) {
      const samples = block.channelData[0]?.length ?? 0
      if (samples === 0) continue
      meter.add({ sampleRate: block.sampleRate, channels: block.channelData.length, samples })
      if (resampler?.from !== block.sampleRate) {
        if (rateChanges++ > maxRateChanges) throw new Damage('its sample rate keeps changing')
        if (resampler !== undefined) yield resampler.end()
        resampler = new Resampler(block.sampleRate, sampleRate)
      }
      yield resampler.push(meanOf(block, samples))
    }
  } catch (error) {
    onError(error)
  }
  if (resampler !== undefined) yield resampler.end()
}

function meanOf({ channelData }: Block, samples: number): Float32Array {
  const mean = new Float32Array(samples)
  for (const values of channelData) {
    for (let at = 0; at < samples; at++) {
      const value = values[at] as number
      if (!Number.isFinite(value)) throw new Damage('it has samples that are not finite numbers')
      ;(mean[at] as number) += value / channelData.length
    }
  }
  return mean
}

/** Adds up a sound's parts, and throws once they are over a limit. */
class Meter {
  seconds = 0
  #values = 0

  constructor(private readonly maxSeconds: number) {}

  add(extent: Extent): void {
    checkLayout(extent)
    this.seconds += extent.samples / extent.sampleRate
    this.#values += extent.samples * extent.channels
    // The sum of many parts is not exact.
    if (this.seconds > this.maxSeconds + 1e-6) throw new TooLong(this.maxSeconds)
    if (this.#values > this.maxSeconds * maxValuesPerSecond)
      throw new TooLong(this.maxSeconds, 'larger than the limit, which is stereo at 96 kHz for')
  }
}

function checkLayout({ sampleRate, channels }: Layout): void {
  if (!(sampleRate >= minRate && sampleRate <= maxRate)) {
    throw badRequest(
      `The sound has a sample rate of ${sampleRate} Hz. It must be from ${minRate} to ${maxRate}.`,
    )
  }
  if (channels > maxChannels)
    throw badRequest(
      `The sound has ${channels} channels, and the limit is ${maxChannels}. Mix them.`,
    )
}
