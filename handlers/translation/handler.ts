// Plain text in, its translation out. See docs/generation.md.

import { text } from '../../src/base/formats/fields.js'
import { generatorOf } from '../shared/generation/generator.js'
import { encodeText } from '../shared/generation/limits.js'
import type { Parameters } from '../shared/generation/parameters.js'
import { textsIn } from '../shared/generation/request.js'
import { directionFor, readDirections, type Wish, wishSchema } from './languages.js'

export default generatorOf({ ...wishSchema, prefix: text }, async (context, settings, model) => {
  const directions = readDirections(context.modelDir)
  const usual = settings.prefix === undefined ? directionFor(directions, settings) : undefined
  const usualPrefix = settings.prefix ?? usual?.prefix ?? ''

  function directionOf(asked: Parameters & Wish) {
    const hasWish = (asked.source_language ?? asked.target_language) !== undefined
    return hasWish ? directionFor(directions, { ...settings, ...asked }) : usual
  }

  return {
    settings: {
      prefix: usualPrefix,
      directions: directions.map((it) => `${it.source} to ${it.target}`),
    },
    requestSchema: wishSchema,
    task: {
      notApplied: directions.flatMap(({ notApplied }) => notApplied),
      suggestedFor: (asked) => directionOf(asked)?.suggested ?? {},
    },
    async write(ask, _parameters, room) {
      const prefix = directionOf(ask.parameters)?.prefix ?? usualPrefix
      const prompts = textsIn(ask).map((given) => {
        const source = model.vocabulary.asPlainText(given.trim())
        return source === '' ? [] : encodeText(prefix + source, room, model)
      })
      return {
        prompts: await Promise.all(prompts),
        isList: Array.isArray(ask.input),
        isContinued: false,
      }
    },
  }
})
