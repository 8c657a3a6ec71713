// The log-mel spectrogram that Whisper reads, as transformers' WhisperFeatureExtractor makes it.

import { isRecord } from '../../src/base/core/collections.js'
import { count } from '../../src/base/core/values.js'
import { only, readFields } from '../../src/base/formats/fields.js'
import { PowerSpectrum } from '../shared/audio/fft.js'
import { ignoredKeys, readJson, readJsonFields } from '../shared/model-files.js'

const schema = {
  feature_size: count,
  sampling_rate: count,
  hop_length: count,
  chunk_length: count,
  n_fft: count,
  dither: only(0),
  padding_value: only(0),
  padding_side: only('right'),
  do_normalize: only(false),
  // transformers computes the first three anew.
  ...ignoredKeys(`mel_filters n_samples nb_max_frames feature_extractor_type processor_class
    return_attention_mask`),
}

const topHertz = 8000
const minPower = 1e-10
/** In powers of ten below the loudest value. */
const dynamicRange = 8
const framesPerReport = 500

export interface Spectrogram {
  readonly frames: number
  /** The model's input that starts at this frame, as [mels, windowFrames], padded with zeros. */
  windowAt(frame: number): Float32Array
}

export class FeatureExtractor {
  readonly sampleRate: number
  readonly mels: number
  readonly windowFrames: number
  readonly frameSeconds: number
  readonly #hop: number
  readonly #hann: Float64Array
  readonly #filters: readonly MelFilter[]
  readonly #spectrum: PowerSpectrum

  /** `mels` is the model's own count, for a folder that has no preprocessor_config.json. */
  constructor(modelDir: string, mels = 80) {
    const saved = readSaved(modelDir)
    const { sampling_rate = 16_000, hop_length = 160, chunk_length = 30, n_fft = 400 } = saved
    this.sampleRate = sampling_rate
    this.mels = saved.feature_size ?? mels
    this.windowFrames = Math.floor((chunk_length * sampling_rate) / hop_length)
    this.frameSeconds = hop_length / sampling_rate
    this.#hop = hop_length
    this.#hann = new Float64Array(n_fft).map((_, at) => Math.sin((Math.PI * at) / n_fft) ** 2)
    this.#filters = melFilters(this.mels, (n_fft >> 1) + 1, sampling_rate)
    this.#spectrum = new PowerSpectrum(n_fft)
  }

  /** A sound that is shorter than a window is first padded with silence. */
  async extract(samples: Float32Array, onProgress: () => Promise<void>): Promise<Spectrogram> {
    const { mels, windowFrames } = this
    const length = Math.max(samples.length, windowFrames * this.#hop)
    const frames = Math.floor(length / this.#hop)
    const values = new Float32Array(mels * frames).fill(Math.log10(minPower))
    const soundFrames = Math.min(
      frames,
      Math.ceil((samples.length + this.#hann.length) / this.#hop),
    )
    let loudest = Math.log10(minPower)
    for (let start = 0; start < soundFrames; start += framesPerReport) {
      const end = Math.min(start + framesPerReport, soundFrames)
      loudest = Math.max(loudest, this.#fill(values, samples, length, start, end))
      await onProgress()
    }
    return {
      frames,
      windowAt(first) {
        const window = new Float32Array(mels * windowFrames)
        const width = Math.min(windowFrames, frames - first)
        for (let mel = 0; mel < mels; mel++) {
          for (let at = 0; at < width; at++) {
            const value = values[mel * frames + first + at] as number
            window[mel * windowFrames + at] = (Math.max(value, loudest - dynamicRange) + 4) / 4
          }
        }
        return window
      },
    }
  }

  /** Writes the frames from `start` to `end`, and gives their highest value. */
  #fill(values: Float32Array, samples: Float32Array, length: number, start: number, end: number) {
    const [hann, frames] = [this.#hann, values.length / this.mels]
    const windowed = new Float64Array(hann.length)
    const power = new Float64Array((hann.length >> 1) + 1)
    let loudest = -Infinity
    for (let frame = start; frame < end; frame++) {
      for (let at = 0; at < hann.length; at++) {
        // A frame is centred on its time, and the sound is mirrored at both ends.
        const place = Math.abs(frame * this.#hop - (hann.length >> 1) + at)
        const mirrored = place < length ? place : 2 * (length - 1) - place
        const sample = mirrored < samples.length ? (samples[mirrored] as number) : 0
        windowed[at] = sample * (hann[at] as number)
      }
      this.#spectrum.compute(windowed, power)
      for (const [mel, { first, weights }] of this.#filters.entries()) {
        let sum = 0
        for (let at = 0; at < weights.length; at++)
          sum += (weights[at] as number) * (power[first + at] as number)
        const value = Math.log10(Math.max(sum, minPower))
        values[mel * frames + frame] = value
        if (value > loudest) loudest = value
      }
    }
    return loudest
  }
}

/** transformers 5 saves a processor's parts in one file, and reads that first. */
function readSaved(modelDir: string) {
  const processor = readJson(modelDir, 'processor_config.json')
  return isRecord(processor) && processor.feature_extractor !== undefined
    ? readFields("processor_config.json's feature_extractor", processor.feature_extractor, schema)
    : readJsonFields(modelDir, 'preprocessor_config.json', schema)
}

interface MelFilter {
  /** The frequency bin of its first weight. */
  readonly first: number
  readonly weights: Float64Array
}

// Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
const melsPerLog = 27 / Math.log(6.4)
const topMel = 15 + Math.log(topHertz / 1000) * melsPerLog

function hertzOf(mel: number): number {
  return mel < 15 ? (mel * 1000) / 15 : 1000 * Math.exp((mel - 15) / melsPerLog)
}

/** Triangles of equal area. */
function melFilters(mels: number, bins: number, sampleRate: number): MelFilter[] {
  const edge = (index: number): number => hertzOf((topMel * index) / (mels + 1))
  return Array.from({ length: mels }, (_, mel) => {
    const [low, peak, high] = [edge(mel), edge(mel + 1), edge(mel + 2)]
    const all = Float64Array.from({ length: bins }, (_, bin) => {
      const hertz = (bin * (sampleRate >> 1)) / (bins - 1)
      const height = Math.min((hertz - low) / (peak - low), (high - hertz) / (high - peak))
      return (Math.max(0, height) * 2) / (high - low)
    })
    return { first: Math.max(0, all.findIndex(Boolean)), weights: all.filter(Boolean) }
  })
}
