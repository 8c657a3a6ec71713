// Transcribes a sound of any length, a window at a time, as transformers' `generate` does.

import { badRequest } from '../../src/base/core/errors.js'
import type { HandlerContext } from '../../src/base/core/handler.js'
import { logProbability } from '../shared/generation/sampler.js'
import { Vocabulary } from '../shared/generation/vocabulary.js'
import { describeTensor, fixedLength } from '../shared/loading.js'
import { FeatureExtractor } from './features.js'
import { type Graphs, openGraphs } from './graphs.js'
import { languageName } from './languages.js'
import { type GenerationConfig, readArchitecture, readGenerationConfig } from './model-config.js'
import type { Options } from './options.js'
import { controlTokens, detectLanguage } from './prompt.js'
import { type Search, search } from './search.js'
import { splitWindow } from './segments.js'
import { tokenRules } from './token-rules.js'

export interface Transcript {
  /** Its English name, in lower case. */
  readonly language: string
  readonly seconds: number
  readonly segments: readonly Segment[]
}

/** Times are in seconds. */
export interface Segment {
  readonly start: number
  readonly end: number
  readonly text: string
  readonly tokens: readonly number[]
  readonly window: WindowResult
}

export interface WindowResult {
  /** The frame that it starts at. */
  readonly seek: number
  readonly text: string
  readonly meanLogProbability: number
  readonly noSpeechProbability: number
}

/** Those of transformers' pipeline, for a model whose files say nothing. */
export const pipelineDefaults = { beams: 5, newTokens: 256 }

/** The next window may start after any segment, so the work needs a limit of its own. */
const maxReadsPerWindow = 15

export async function loadWhisper(context: HandlerContext): Promise<Whisper> {
  const architecture = readArchitecture(context.modelDir)
  const extractor = new FeatureExtractor(context.modelDir, architecture.mels)
  const graphs = await openGraphs(context, architecture)
  const { mels, windowFrames } = extractor
  const [, wantedMels = mels, wantedFrames = windowFrames] = graphs.features.shape.map(fixedLength)
  if (
    wantedMels !== mels ||
    wantedFrames !== windowFrames ||
    mels !== (architecture.mels ?? mels)
  ) {
    throw new Error(
      `The preprocessor's config makes ${mels} mel bins of ${windowFrames} frames, which the encoder's ${describeTensor(graphs.features)} does not take. Use the model's own files.`,
    )
  }
  const vocabulary = new Vocabulary(context.modelDir)
  const config = readGenerationConfig(context.modelDir, vocabulary)
  return new Whisper(extractor, config, graphs, vocabulary, architecture)
}

export class Whisper {
  constructor(
    readonly extractor: FeatureExtractor,
    readonly config: GenerationConfig,
    private readonly graphs: Graphs,
    private readonly vocabulary: Vocabulary,
    private readonly architecture: ReturnType<typeof readArchitecture>,
  ) {}

  async transcribe(
    samples: Float32Array,
    options: Options,
    onProgress: () => Promise<void>,
  ): Promise<Transcript> {
    const { config, extractor } = this
    const { sampleRate, windowFrames, frameSeconds, mels } = extractor
    const framesPerStep = windowFrames / this.architecture.sourcePositions
    const seconds = samples.length / sampleRate
    const spectrogram = await extractor.extract(samples, onProgress)
    // Timestamps say where the next window starts.
    const hasTimestamps = Boolean(options.return_timestamps) || spectrogram.frames > windowFrames
    const previous = await this.#previousText(options.prompt)
    const control = controlTokens(config, options)
    const segments: Segment[] = []
    let windowsLeft = maxReadsPerWindow * (2 + spectrogram.frames / windowFrames)
    for (let seek = 0; seek < spectrogram.frames; ) {
      if (windowsLeft-- <= 0) throw noHeadway(seek * frameSeconds)
      const start = await this.graphs.encode(spectrogram.windowAt(seek), mels)
      await onProgress()
      if (control.includes(undefined))
        control[0] = detectLanguage(config, (await start([config.start])).logitsAt(0))
      const prompt = [...previous, config.start, ...(control as number[])]
      if (!hasTimestamps) prompt.push(config.noTimestamps)
      const first = await start(prompt)
      const noSpeech = logProbability(first.logitsAt(0, previous.length), config.noTimestamps - 1)
      const best = await search(first, {
        ...this.#searchFor(options, prompt.length),
        restrict: tokenRules(config, hasTimestamps),
        onProgress,
      })
      const tokens = best.tokens.filter((id) => id !== config.end)
      const window = {
        seek,
        text: this.#textOf(tokens),
        meanLogProbability: best.logProbability / best.tokens.length,
        noSpeechProbability: Math.exp(noSpeech),
      }
      const split = splitWindow(tokens, config.noTimestamps + 1)
      const timeOf = (step: number): number => (seek + step * framesPerStep) * frameSeconds
      for (const { start = 0, end, tokens } of split.segments) {
        const windowEnd = Math.min(seconds, (seek + windowFrames) * frameSeconds)
        const until = end === undefined ? Math.max(timeOf(start), windowEnd) : timeOf(end)
        const text = this.#textOf(tokens)
        segments.push({ start: rounded(timeOf(start)), end: rounded(until), text, tokens, window })
      }
      seek += split.resumeAt === undefined ? windowFrames : split.resumeAt * framesPerStep
    }
    const [token = '<|en|>'] =
      Object.entries(config.lang_to_id ?? {}).find(([, id]) => id === control[0]) ?? []
    const spoken = segments.filter(({ text }) => text !== '')
    return { language: languageName(token), seconds, segments: spoken }
  }

  #searchFor(options: Options, promptLength: number): Omit<Search, 'restrict' | 'onProgress'> {
    const { config } = this
    const wanted =
      options.max_new_tokens ??
      config.max_new_tokens ??
      config.max_length ??
      pipelineDefaults.newTokens
    return {
      beams: options.num_beams ?? config.num_beams ?? pipelineDefaults.beams,
      temperature: options.temperature ?? 0,
      lengthPenalty: config.length_penalty ?? 1,
      earlyStopping: config.early_stopping ?? false,
      maxTokens: Math.min(wanted, this.architecture.maxTokens - promptLength),
      endToken: config.end,
    }
  }

  /** Whisper reads a prompt as what was said before, and gives that half of its context at most. */
  async #previousText(prompt = ''): Promise<number[]> {
    if (prompt.trim() === '') return []
    const { ids } = await this.vocabulary.encodeTruncated(
      { text: ` ${prompt.trim()}` },
      { maxLength: (this.architecture.maxTokens >> 1) - 1, side: 'left', addSpecialTokens: false },
    )
    const special = ids.find((id) => id >= this.config.end)
    if (special === undefined) return [this.config.previous, ...ids]
    throw badRequest(
      `"prompt" has the model's own token ${this.vocabulary.tokenOf(special)}. Remove it.`,
    )
  }

  #textOf(tokens: readonly number[]): string {
    return this.vocabulary.decode(tokens.filter((id) => id < this.config.end))
  }
}

function rounded(seconds: number): number {
  return Math.round(seconds * 100) / 100
}

function noHeadway(seconds: number): Error {
  return badRequest(
    `The model advances through the sound too slowly, and was stopped at ${rounded(seconds)} s. Raise max_new_tokens, or cut out what is not speech.`,
  )
}
