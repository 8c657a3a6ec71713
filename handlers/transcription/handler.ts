// Speech to text with Whisper. See docs/speech.md.

import { setImmediate as nextLoopTurn } from 'node:timers/promises'
import { badRequest } from '../../src/base/core/errors.js'
import type { Handler, HandlerContext, HandlerRequest } from '../../src/base/core/handler.js'
import { positive } from '../../src/base/core/values.js'
import { decodeAudio, defaultMaxSeconds, TooLong } from '../shared/audio/decode.js'
import { audioIn } from '../shared/audio/request.js'
import { readSettings } from '../shared/loading.js'
import { decodingSchema, readOptions } from './options.js'
import { controlTokens } from './prompt.js'
import { needsTimestamps, responseFor } from './response.js'
import { loadWhisper, pipelineDefaults } from './whisper.js'

const schema = { ...decodingSchema, max_seconds: positive }

/** The client has left, so it is no failure of the model's. */
const abandoned = Object.assign(new Error('The client has left.'), { statusCode: 499 })

async function load(context: HandlerContext) {
  const { max_seconds: maxSeconds = defaultMaxSeconds, ...settings } = readSettings(context, schema)
  const whisper = await loadWhisper(context)
  const { config, extractor } = whisper
  const { sampleRate } = extractor
  const { language, task, return_timestamps = false, num_beams = pipelineDefaults.beams } = config
  const defaults = { language, task, return_timestamps, num_beams, ...settings }
  controlTokens(config, defaults)
  if (config.notApplied.length > 0)
    context.logger.warn(`These generation keys are not applied: ${config.notApplied.join('; ')}.`)

  async function transcribe(request: HandlerRequest): Promise<unknown> {
    const { audio, fields } = audioIn(request)
    const options = { ...defaults, ...readOptions(fields, request.parents.length > 0) }
    options.return_timestamps ||= needsTimestamps(options)
    // A wrong language is found before any work is done.
    controlTokens(config, options)
    const onProgress = async (): Promise<void> => {
      await nextLoopTurn()
      if (!context.keepAlive(request)) throw abandoned
    }
    const samples = await decodeAudio(audio, { sampleRate, maxSeconds, onProgress }).catch(
      (error) => {
        if (!(error instanceof TooLong)) throw error
        throw badRequest(`${error.message} The handler setting "max_seconds" raises the limit.`)
      },
    )
    return responseFor(await whisper.transcribe(samples, options, onProgress), options)
  }

  return { transcribe, settings: { ...defaults, max_seconds: maxSeconds, sample_rate: sampleRate } }
}

export default () => {
  let loaded: Awaited<ReturnType<typeof load>>
  return {
    async initialize(context) {
      loaded = await load(context)
    },
    declare: () => ({
      settings: loaded.settings,
      runsAlone: 'a sound may take minutes, which others should not wait for',
    }),
    handle: (requests) => requests.map(loaded.transcribe),
  } satisfies Handler
}
