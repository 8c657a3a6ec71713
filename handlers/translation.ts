// Plain text in, its translation out. See docs/generation.md.

import { pickFields, text } from '../src/formats/fields.js'
import { generatorOf } from './generation/generator.js'
import { directionFor, readDirections, type Wish } from './generation/languages.js'
import { refuseMisspelt } from './generation/parameters.js'
import { type Ask, textsIn } from './generation/request.js'
import { encodeText } from './generation/text-prompt.js'
import { badRequest, messageOf } from './shared/errors.js'

const wishSchema = { source_language: text, target_language: text }

export default generatorOf({ ...wishSchema, prefix: text }, async (context, settings, model) => {
  const directions = readDirections(context.modelDir)
  const usual = settings.prefix ?? directionFor(directions, settings)?.prefix ?? ''

  function prefixFor({ sources }: Ask): string {
    for (const source of sources) refuseMisspelt(source, wishSchema)
    try {
      const wishes = sources.map((source) => pickFields('The request', source, wishSchema))
      const wish: Wish = Object.assign({}, ...wishes)
      if (Object.keys(wish).length === 0) return usual
      return directionFor(directions, { ...settings, ...wish })?.prefix ?? usual
    } catch (error) {
      throw badRequest(messageOf(error))
    }
  }

  return {
    settings: { prefix: usual, directions: directions.map((it) => `${it.source} to ${it.target}`) },
    async write(ask, _parameters, room) {
      const prefix = prefixFor(ask)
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
